/* The side of `kernel-verbs`: it answers rdma-core's functions itself, by calls of its module. */
#include "module/abi.h"
#include "verbs.h"
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#undef ibv_reg_mr

#define DEVICE "/dev/kernel-verbs"
#define MODULE "/rnicsim/kernel_verbs.ko"

struct id {
    struct rdma_cm_id id;
    struct id *next;
    uint32_t handle;
    bool is_destroyed;
    struct ibv_qp qp;
};

const char SIDE[] = "in the kernel, ";

static int module = -1;
static char *arena;
static size_t arena_used;
static struct ibv_device only_device = {.name = "the kernel's first device"};
static struct ibv_context context = {.device = &only_device};
/* None is ever freed, as its events may still be in the pipe. */
static struct id *ids;
/* For each descriptor that reads a pipe, the one that writes it. */
static int write_ends[1024];

static int make_pipe(void) {
    int ends[2];
    require(pipe2(ends, O_NONBLOCK | O_CLOEXEC), "pipe2");
    require(ends[0] < (int)COUNT_OF(write_ends) ? 0 : EMFILE, "pipe2");
    write_ends[ends[0]] = ends[1];
    return ends[0];
}

static void close_pipe(int read_end) {
    close(write_ends[read_end]);
    close(read_end);
}

static int make_call(struct call *call) { return ioctl(module, KERNEL_VERBS_CALL, call); }

static int call_on(enum call_kind kind, uint32_t object, uint32_t number) {
    return make_call(&(struct call){kind, object, number});
}

static struct id *own(struct rdma_cm_id *id) { return (struct id *)id; }

static uint32_t offset_of(uint64_t address) {
    return address - (uintptr_t)arena > ARENA_SIZE ? UINT32_MAX : address - (uintptr_t)arena;
}

static int post(struct call *call, const struct ibv_sge *pieces, int count) {
    for (int index = 0; index < count; index++) {
        call->request.pieces[index].offset = offset_of(pieces[index].addr);
        call->request.pieces[index].size = pieces[index].length;
    }
    call->request.count = count;
    return make_call(call);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **bad) {
    bool has_sink = work->opcode == IBV_WR_RDMA_READ && work->num_sge;
    struct call call = {CALL_SEND, qp->handle,
                        .request = {work->wr_id, work->wr.rdma.remote_addr, work->opcode,
                                    work->send_flags, work->wr.rdma.rkey, work->invalidate_rkey,
                                    has_sink ? work->sg_list->lkey : 0}};
    return post(&call, work->sg_list, work->num_sge);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *work, struct ibv_recv_wr **bad) {
    return post(&(struct call){CALL_RECEIVE, qp->handle, .request.id = work->wr_id}, work->sg_list,
                work->num_sge);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *work, struct ibv_recv_wr **bad) {
    return post(&(struct call){CALL_RECEIVE_SHARED, srq->handle, .request.id = work->wr_id},
                work->sg_list, work->num_sge);
}

/* A CQ has its pipe in `cqe`. */
static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completion) {
    struct completion_news news;
    if (read(cq->cqe, &news, sizeof news) != sizeof news)
        return 0;
    *completion = (struct ibv_wc){news.id,
                                  news.status,
                                  news.opcode,
                                  .byte_len = news.size,
                                  .imm_data = news.immediate,
                                  .qp_num = news.qp,
                                  .wc_flags = news.flags};
    return 1;
}

static int arm(struct ibv_cq *cq, int solicited_only) { return call_on(CALL_ARM, cq->handle, 0); }

static void open_module(void) {
    if (module >= 0)
        return;
    if (access(DEVICE, F_OK)) {
        int file = open(MODULE, O_RDONLY | O_CLOEXEC);
        require(syscall(SYS_finit_module, file, "", 0) && errno != EEXIST ? -1 : 0, "finit_module");
        close(file);
    }
    module = open(DEVICE, O_RDWR | O_CLOEXEC);
    require(module < 0 ? -1 : 0, DEVICE);
    arena = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, module, 0);
    require(arena == MAP_FAILED ? -1 : 0, "mmap");
    context.async_fd = make_pipe();
    context.ops = (struct ibv_context_ops){.post_send = post_send,
                                           .post_recv = post_recv,
                                           .post_srq_recv = post_srq_recv,
                                           .poll_cq = poll_cq,
                                           .req_notify_cq = arm};
    bool speaks_iwarp =
        make_call(&(struct call){CALL_OPEN, .pipes = {write_ends[context.async_fd]}}) > 0;
    only_device.transport_type = speaks_iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
}

void *allocate_memory(size_t size) {
    open_module();
    if (size > ARENA_SIZE - arena_used)
        fail("`kernel-verbs` has %d MiB for all its requests and regions", ARENA_SIZE >> 20);
    char *memory = arena + arena_used;
    arena_used += (size + PAGE - 1) / PAGE * PAGE;
    return memory;
}

void check_side(const struct step *step) {
    static const char *const STEPS[] = {"window", "qp", "multicast", "notify", "migrate"};
    static const char *const OPTIONS[] = {"tos", "reuse", "ack-timeout", "datagram"};
    bool is_of_a_qp =
        step->count && step->values[0].object && step->values[0].object->kind == CONNECTION;
    if ((!strcmp(step->verb->name, "modify") || !strcmp(step->verb->name, "query")) && !is_of_a_qp)
        fail("`kernel-verbs` has `%s` only for a connection", step->verb->name);
    for (size_t index = 0; index < COUNT_OF(STEPS); index++)
        if (!strcmp(step->verb->name, STEPS[index]))
            fail("`kernel-verbs` has no step `%s`", STEPS[index]);
    for (size_t index = 0; index < COUNT_OF(OPTIONS); index++)
        if (given(step, OPTIONS[index]))
            fail("`kernel-verbs` has no option `%s`", OPTIONS[index]);
}

int drain_qp(struct ibv_qp *qp) { return call_on(CALL_DRAIN, qp->handle, 0); }

struct ibv_context **rdma_get_devices(int *count) {
    static struct ibv_context *all[] = {&context, NULL};
    open_module();
    return all;
}

/* A copy of `size` bytes that lasts, or null if the call that made it has failed. */
static void *keep(int handle, const void *made, size_t size) {
    return handle < 0 ? NULL : memcpy(allocate(size), made, size);
}

static struct ibv_pd *make_pd(bool has_global_key) {
    open_module();
    int handle = call_on(CALL_PD, 0, has_global_key);
    return keep(handle, &(struct ibv_pd){&context, handle}, sizeof(struct ibv_pd));
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *device) {
    return make_pd(false);
}

struct ibv_pd *make_pd_with_global_key(void) {
    return make_pd(true);
}

int ibv_dealloc_pd(struct ibv_pd *pd) { return call_on(CALL_DESTROY, pd->handle, 0); }

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wanted) {
    int handle = call_on(CALL_SRQ, pd->handle, wanted->attr.max_wr);
    return keep(handle, &(struct ibv_srq){&context, wanted->srq_context, pd, handle},
                sizeof(struct ibv_srq));
}

int ibv_destroy_srq(struct ibv_srq *srq) { return call_on(CALL_DESTROY, srq->handle, 0); }

/* It has one CQ. */
struct channel {
    struct ibv_comp_channel channel;
    struct ibv_cq cq;
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *device) {
    return keep(0, &(struct channel){{device, make_pipe()}}, sizeof(struct channel));
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
    close_pipe(channel->fd);
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *device, int size, void *owner,
                             struct ibv_comp_channel *channel, int vector) {
    struct ibv_cq *cq = &((struct channel *)channel)->cq;
    int pipe = make_pipe();
    /* Registrations and drains complete there too, when they are flushed. */
    int handle = make_call(&(struct call){CALL_CQ, 0, 2 * size + 64,
                                          .pipes = {write_ends[pipe], write_ends[channel->fd]}});
    *cq = (struct ibv_cq){device, channel, owner, handle, pipe};
    return handle < 0 ? NULL : cq;
}

int ibv_destroy_cq(struct ibv_cq *cq) {
    int error = call_on(CALL_DESTROY, cq->handle, 0);
    if (!error)
        close_pipe(cq->cqe);
    return error;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **owner) {
    *cq = &((struct channel *)channel)->cq;
    *owner = (*cq)->cq_context;
    return read(channel->fd, &(char){0}, 1) == 1 ? 0 : -1;
}

/* Its `lkey` is its handle. Memory that no peer reaches needs none. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t size, uint64_t iova,
                                unsigned rights) {
    struct call call = {CALL_REGION, pd->handle,
                        .region = {iova, offset_of(iova), size, rights & ALL_RIGHTS}};
    int handle = rights & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE) ? make_call(&call) : 0;
    return keep(handle, &(struct ibv_mr){&context, pd, address, size, handle, handle, call.number},
                sizeof(struct ibv_mr));
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t size, int rights) {
    return ibv_reg_mr_iova2(pd, address, size, (uintptr_t)address, rights);
}

int ibv_dereg_mr(struct ibv_mr *region) {
    return region->handle ? call_on(CALL_DESTROY, region->handle, 0) : 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) {
    return call_on(CALL_MODIFY, qp->handle, attributes->qp_state);
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask,
                 struct ibv_qp_init_attr *first) {
    int state = call_on(CALL_QUERY, qp->handle, 0);
    attributes->qp_state = state;
    return state < 0 ? -1 : 0;
}

int ibv_destroy_qp(struct ibv_qp *qp) { return call_on(CALL_DESTROY_QP, qp->handle, 0); }

static struct id *find_id(uint32_t handle) {
    struct id *id = ids;
    while (id && id->handle != handle)
        id = id->next;
    return id;
}

int ibv_get_async_event(struct ibv_context *device, struct ibv_async_event *event) {
    struct async_news news;
    if (read(device->async_fd, &news, sizeof news) != sizeof news)
        return -1;
    struct id *id = find_id(news.id);
    *event = (struct ibv_async_event){.element.qp = id ? &id->qp : NULL, .event_type = news.type};
    return 0;
}

struct rdma_event_channel *rdma_create_event_channel(void) {
    open_module();
    return keep(0, &(struct rdma_event_channel){make_pipe()}, sizeof(struct rdma_event_channel));
}

static struct id *add_id(int handle, void *owner) {
    struct id blank = {.id.context = owner, .next = ids, .handle = handle};
    struct id *id = keep(handle, &blank, sizeof blank);
    if (id)
        ids = id;
    return id;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **made, void *owner,
                   enum rdma_port_space space) {
    *made = (struct rdma_cm_id *)add_id(
        make_call(&(struct call){CALL_ID, .pipes = {write_ends[channel->fd]}}), owner);
    return *made ? 0 : -1;
}

int rdma_destroy_id(struct rdma_cm_id *id) {
    static struct object nobody = {.name = "nobody", .kind = LISTENER};
    own(id)->is_destroyed = true;
    id->context = own(id)->qp.qp_context = &nobody;
    return call_on(CALL_DESTROY, own(id)->handle, 0);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **got) {
    static struct connection_news news;
    static struct rdma_cm_event event;
    if (read(channel->fd, &news, sizeof news) != sizeof news)
        return -1;
    struct id *listener = find_id(news.listener);
    struct id *id = listener ? add_id(news.id, listener->id.context) : find_id(news.id);
    if (listener && listener->is_destroyed)
        rdma_destroy_id(&id->id);
    /* No step waits for that of a destroyed id, and it is not printed. */
    event = (struct rdma_cm_event){
        &id->id, NULL, id->is_destroyed ? RDMA_CM_EVENT_ADDR_RESOLVED : news.type, news.status,
        .param.conn = {news.offer.data, news.offer.size, .initiator_depth = news.offer.ord}};
    if (event.event == RDMA_CM_EVENT_ESTABLISHED)
        call_on(CALL_REGISTER, id->handle, 0);
    *got = &event;
    return 0;
}

static int call_with_addresses(enum call_kind kind, struct rdma_cm_id *id,
                               const struct sockaddr *from, const struct sockaddr *to, int wait) {
    struct call call = {kind, own(id)->handle, wait};
    if (from)
        memcpy(call.addresses.from, from, size_of_address(from));
    if (to)
        memcpy(call.addresses.to, to, size_of_address(to));
    return make_call(&call);
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address) {
    return call_with_addresses(CALL_BIND, id, address, NULL, 0);
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *from, struct sockaddr *to, int wait) {
    return call_with_addresses(CALL_RESOLVE_ADDRESS, id, from, to, wait);
}

int rdma_resolve_route(struct rdma_cm_id *id, int wait) {
    return call_on(CALL_RESOLVE_ROUTE, own(id)->handle, wait);
}

int rdma_listen(struct rdma_cm_id *id, int backlog) {
    return call_on(CALL_LISTEN, own(id)->handle, backlog);
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *wanted) {
    struct call call = {CALL_QP, own(id)->handle,
                        .qp = {pd->handle, wanted->send_cq->handle, wanted->recv_cq->handle,
                               wanted->srq ? wanted->srq->handle : 0, wanted->cap.max_send_wr,
                               wanted->cap.max_recv_wr, wanted->cap.max_send_sge,
                               wanted->cap.max_inline_data}};
    if (make_call(&call))
        return -1;
    id->qp = &own(id)->qp;
    *id->qp = (struct ibv_qp){&context,
                              wanted->qp_context,
                              pd,
                              wanted->send_cq,
                              wanted->recv_cq,
                              wanted->srq,
                              .handle = own(id)->handle,
                              .qp_num = call.number,
                              .qp_type = IBV_QPT_RC};
    return 0;
}

static int call_with_offer(enum call_kind kind, struct rdma_cm_id *id,
                           const struct rdma_conn_param *offer) {
    struct call call = {kind, own(id)->handle,
                        .offer = {offer->initiator_depth, offer->responder_resources,
                                  offer->retry_count, offer->rnr_retry_count,
                                  offer->private_data_len}};
    if (offer->private_data)
        memcpy(call.offer.data, offer->private_data, offer->private_data_len);
    return make_call(&call);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *offer) {
    return call_with_offer(CALL_CONNECT, id, offer);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *offer) {
    return call_with_offer(CALL_ACCEPT, id, offer);
}

int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t size) {
    return call_with_offer(CALL_REJECT, id, &(struct rdma_conn_param){data, size});
}

int rdma_disconnect(struct rdma_cm_id *id) { return call_on(CALL_DISCONNECT, own(id)->handle, 0); }

int rdma_ack_cm_event(struct rdma_cm_event *event) { return 0; }
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {}
void ibv_ack_async_event(struct ibv_async_event *event) {}
