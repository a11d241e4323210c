/* verbs ADDRESS: what rping leaves out, between two QPs of the X722 that has ADDRESS. */
#include <err.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MUST(x) ((x) ? (void)0 : err(1, "line %d: %s", __LINE__, #x))

enum { PAGE = 4096, LEAF = 512 * PAGE, SIZE = 2 * LEAF, HALF = SIZE / 2, DEPTH = 16 };
enum { RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

static struct rdma_event_channel *events;
static struct rdma_addrinfo *self;
static struct ibv_pd *pd;
/* The one that connects and sends, and the one that accepts and receives. */
static struct rdma_cm_id *near, *far;
/* The first half is the sender's, and the second the receiver's. */
static struct ibv_mr *mr;
static unsigned char *bytes;

/* Passes over what is left of earlier connections. */
static struct rdma_cm_id *skip_to(enum rdma_cm_event_type wanted) {
    for (;;) {
        struct rdma_cm_event *event;
        MUST(!rdma_get_cm_event(events, &event));
        struct rdma_cm_id *id = event->event == wanted ? event->id : NULL;
        rdma_ack_cm_event(event);
        if (id)
            return id;
    }
}

static void give_qp(struct rdma_cm_id *id) {
    struct ibv_qp_init_attr wanted = {.qp_type = IBV_QPT_RC, .cap = {DEPTH, DEPTH, 3, 3, 48}};
    MUST(!rdma_create_qp(id, pd, &wanted));
}

static void join(void) {
    struct rdma_conn_param depths = {.initiator_depth = 2, .responder_resources = 2};
    MUST(!rdma_create_id(events, &near, NULL, RDMA_PS_TCP));
    MUST(!rdma_resolve_addr(near, NULL, self->ai_dst_addr, 5000));
    MUST(!rdma_resolve_route(skip_to(RDMA_CM_EVENT_ADDR_RESOLVED), 5000));
    give_qp(skip_to(RDMA_CM_EVENT_ROUTE_RESOLVED));
    MUST(!rdma_connect(near, &depths));
    give_qp(far = skip_to(RDMA_CM_EVENT_CONNECT_REQUEST));
    MUST(!rdma_accept(far, &depths));
    skip_to(RDMA_CM_EVENT_ESTABLISHED);
    skip_to(RDMA_CM_EVENT_ESTABLISHED);
}

/* Waits until both ends have heard that the connection is over. */
static void part(const char *name) {
    skip_to(RDMA_CM_EVENT_DISCONNECTED);
    skip_to(RDMA_CM_EVENT_DISCONNECTED);
    rdma_destroy_ep(near);
    rdma_destroy_ep(far);
    printf("ok %s\n", name);
}

static struct ibv_sge at(int offset, int length) {
    return (struct ibv_sge){(uintptr_t)bytes + offset, length, mr->lkey};
}

static struct ibv_wc next(struct ibv_cq *cq, enum ibv_wc_status status) {
    struct ibv_wc wc;
    while (!ibv_poll_cq(cq, 1, &wc))
        usleep(200);
    if (wc.status != status)
        errx(1, "%s, not %s", ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
    return wc;
}

/* No two neighbours of these pages are neighbours in physical memory, as a rule. */
static void *scattered(void) {
    unsigned char *pages =
        mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(pages != MAP_FAILED);
    madvise(pages, SIZE, MADV_NOHUGEPAGE);
    for (int i = 0; i < SIZE / PAGE; i++)
        pages[i * 37 % (SIZE / PAGE) * PAGE] = 1;
    return pages;
}

static void adopt(void *memory) {
    bytes = memory;
    MUST(mr = ibv_reg_mr(pd, bytes, SIZE, RIGHTS));
}

/* Writes and reads across the middle of the region, where a second list or large page begins. */
static void across_the_middle(void) {
    enum { LENGTH = 50000, TARGET = HALF - 20001, SINK = 70003 };
    for (int i = 0; i < LENGTH; i++)
        bytes[5 + i] = i % 251;
    uintptr_t target = (uintptr_t)bytes + TARGET;
    struct ibv_sge from[] = {at(5, 1), at(6, 9000), at(9006, LENGTH - 9001)};
    MUST(!rdma_post_writev(near, NULL, from, 3, 0, target, mr->rkey));
    MUST(
        !rdma_post_read(near, NULL, bytes + SINK, LENGTH, mr, IBV_SEND_SIGNALED, target, mr->rkey));
    MUST(next(near->send_cq, IBV_WC_SUCCESS).opcode == IBV_WC_RDMA_READ);
    MUST(!memcmp(bytes + 5, bytes + TARGET, LENGTH) && !memcmp(bytes + 5, bytes + SINK, LENGTH));
}

/* Requests of one and of two units take turns, for several laps of each ring. */
static void laps(void) {
    for (int i = 0; i < 700; i++) {
        int length = 3 + i % 46, count = 1 + i % 3, flags = i % 4 ? 0 : IBV_SEND_INLINE;
        struct ibv_sge from[] = {at(0, length - count + 1), at(length - count + 1, 1),
                                 at(length - 1, 1)};
        struct ibv_sge to[] = {at(HALF, 1), at(HALF + 1, 1), at(HALF + 2, 46)};
        memset(bytes, i, length);
        bytes[length - 1] = ~i;
        MUST(!rdma_post_recvv(far, &to, to, 3));
        MUST(!rdma_post_sendv(near, &from, from, count, flags | IBV_SEND_SIGNALED));
        MUST(next(far->recv_cq, IBV_WC_SUCCESS).byte_len == (unsigned)length);
        MUST(next(near->send_cq, IBV_WC_SUCCESS).wr_id == (uintptr_t)&from);
        MUST(!memcmp(bytes, bytes + HALF, length));
    }
}

static void only_solicited_wakes(void) {
    struct pollfd channel = {.fd = far->recv_cq_channel->fd, .events = POLLIN};
    MUST(!ibv_req_notify_cq(far->recv_cq, 1));
    for (int solicited = 0; solicited < 2; solicited++) {
        MUST(!rdma_post_recvv(far, NULL, NULL, 0));
        MUST(!rdma_post_sendv(near, NULL, NULL, 0, solicited ? IBV_SEND_SOLICITED : 0));
        MUST(poll(&channel, 1, 200) == solicited);
        next(far->recv_cq, IBV_WC_SUCCESS);
    }
}

/* Takes all page lists, and gives back every other, so that a long one no longer fits in a row. */
static void list_of_lists(void) {
    struct ibv_mr *fillers[64];
    int count = 0;
    MUST(!ibv_dereg_mr(mr));
    while (count < 64 && (fillers[count] = ibv_reg_mr(pd, bytes, LEAF, RIGHTS)))
        count++;
    MUST(count < 64);
    for (int i = 0; i < count; i += 2)
        MUST(!ibv_dereg_mr(fillers[i]));
    memset(bytes + HALF - LEAF / 2, 0, LEAF);
    adopt(bytes);
    across_the_middle();
    for (int i = 1; i < count; i += 2)
        MUST(!ibv_dereg_mr(fillers[i]));
}

static void large_pages(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB;
    void *pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
    MUST(pages != MAP_FAILED && !ibv_dereg_mr(mr));
    adopt(pages);
    across_the_middle();
}

static void fail(struct rdma_cm_id *id) {
    MUST(!ibv_modify_qp(id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
}

static void errors(void) {
    join();
    MUST(!rdma_post_recv(far, NULL, bytes + HALF, 99, mr));
    MUST(!rdma_post_recv(far, NULL, bytes + HALF, 99, mr));
    MUST(!rdma_post_send(near, NULL, bytes, 100, mr, 0));
    next(far->recv_cq, IBV_WC_LOC_LEN_ERR);
    next(far->recv_cq, IBV_WC_WR_FLUSH_ERR);
    /* The provider asks for another flush only if it knows of the error state. */
    fail(far);
    MUST(!rdma_post_recv(far, NULL, bytes + HALF, 99, mr));
    next(far->recv_cq, IBV_WC_WR_FLUSH_ERR);
    part("a short receive, and one posted after the flush");

    join();
    struct ibv_sge bus = {0x1000, 8, 0};
    MUST(!rdma_post_writev(near, NULL, &bus, 1, 0, (uintptr_t)bytes, mr->rkey));
    next(near->send_cq, IBV_WC_REM_ACCESS_ERR);
    part("STag 0");

    join();
    uintptr_t last = (uintptr_t)bytes + SIZE - 1;
    MUST(!rdma_post_read(near, NULL, bytes, 2, mr, IBV_SEND_SIGNALED, last, mr->rkey));
    next(near->send_cq, IBV_WC_WR_FLUSH_ERR);
    part("a Read past the end");

    join();
    MUST(!rdma_post_recvv(far, NULL, NULL, 0));
    fail(near);
    next(far->recv_cq, IBV_WC_WR_FLUSH_ERR);
    part("an abort");
}

int main(int argc, char **argv) {
    struct rdma_cm_id *listener;
    setlinebuf(stdout);
    MUST(argc == 2 && !rdma_getaddrinfo(argv[1], "9000", NULL, &self));
    MUST(events = rdma_create_event_channel());
    MUST(!rdma_create_id(events, &listener, NULL, RDMA_PS_TCP));
    MUST(!rdma_bind_addr(listener, self->ai_dst_addr) && !rdma_listen(listener, 1));
    MUST(pd = ibv_alloc_pd(listener->verbs));
    adopt(scattered());

    join();
    across_the_middle();
    laps();
    only_solicited_wakes();
    list_of_lists();
    large_pages();
    MUST(!rdma_disconnect(near));
    part("elements, inline data, events and page lists");
    errors();
    puts("all cases passed");
    return 0;
}
