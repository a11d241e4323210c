/*
 * An rdma-core provider for the AMSO1100, whose own library is lost.
 *
 * iw_c2 maps nothing into a process, so every verb is one of the kernel's generic commands.
 * This file passes them on, and keeps from the driver what it would mishandle.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <stdlib.h>
#include <string.h>

/* What we need of libibverbs' private interface, version 34, for which no header is installed. */

typedef void (*operation)(void);

/* Places in the library's table of a context's operations. */
enum {
    OP_ALLOC_PD = 5,
    OP_CREATE_CQ = 15,
    OP_CREATE_QP = 19,
    OP_DEALLOC_PD = 26,
    OP_DEREG_MR = 28,
    OP_DESTROY_CQ = 31,
    OP_DESTROY_QP = 34,
    OP_FREE_CONTEXT = 39,
    OP_MODIFY_QP = 47,
    OP_POLL_CQ = 53,
    OP_POST_RECV = 54,
    OP_POST_SEND = 55,
    OP_QUERY_DEVICE_EX = 58,
    OP_QUERY_PORT = 60,
    OP_QUERY_QP = 61,
    OP_REG_MR = 68,
    OP_REQ_NOTIFY_CQ = 69,
    OP_COUNT = 76,
};

enum { MATCH_PCI = 1 };

struct match {
    void *data;
    uint64_t other_key;
    uint16_t vendor, device;
    uint8_t kind;
};

struct provider {
    const char *name;
    uint32_t oldest_abi, newest_abi;
    const struct match *matches;
    void *unused[2];
    struct verbs_context *(*open)(struct ibv_device *, int, void *);
    void *unused_import;
    struct ibv_device *(*new_device)(void *);
    void (*free_device)(struct ibv_device *);
};

/* The library keeps fields of its own behind a device, a region and a QP. */
#define LIBRARY_ROOM 128

/* A kernel command with room for its header. The library fills in both. */
#define COMMAND(name)                                                                              \
    uint64_t command[(sizeof(struct ib_uverbs_cmd_hdr) + sizeof(struct ib_uverbs_##name)) / 8] = {0}

void verbs_register_driver_34(const struct provider *);
void *_verbs_init_and_alloc_context(struct ibv_device *, int, size_t, void *, uint32_t);
void verbs_set_ops(struct verbs_context *, const operation *);
void verbs_uninit_context(struct verbs_context *);
int ibv_cmd_get_context(struct verbs_context *, void *, size_t, void *, size_t);
int ibv_cmd_query_device_any(struct ibv_context *, const void *, void *, size_t, void *, size_t *);
int ibv_cmd_query_port(struct ibv_context *, uint8_t, struct ibv_port_attr *, void *, size_t);
int ibv_cmd_alloc_pd(struct ibv_context *, struct ibv_pd *, void *, size_t, void *, size_t);
int ibv_cmd_dealloc_pd(struct ibv_pd *);
int ibv_cmd_reg_mr(struct ibv_pd *, void *, size_t, uint64_t, int, struct ibv_mr *, void *, size_t,
                   void *, size_t);
int ibv_cmd_dereg_mr(struct ibv_mr *);
int ibv_cmd_create_cq(struct ibv_context *, int, struct ibv_comp_channel *, int, struct ibv_cq *,
                      void *, size_t, void *, size_t);
int ibv_cmd_poll_cq(struct ibv_cq *, int, struct ibv_wc *);
int ibv_cmd_req_notify_cq(struct ibv_cq *, int);
int ibv_cmd_destroy_cq(struct ibv_cq *);
int ibv_cmd_create_qp(struct ibv_pd *, struct ibv_qp *, struct ibv_qp_init_attr *, void *, size_t,
                      void *, size_t);
int ibv_cmd_modify_qp(struct ibv_qp *, struct ibv_qp_attr *, int, void *, size_t);
int ibv_cmd_destroy_qp(struct ibv_qp *);
int ibv_cmd_post_send(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
int ibv_cmd_post_recv(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);

/* The provider. */

/* Every kernel that has iw_c2 numbers this opcode differently from today's. */
enum { OLD_SEND_WITH_INV = 8 };

struct queue_pair {
    struct ibv_qp_ex library;
    char library_room[LIBRARY_ROOM];
    struct ibv_qp_init_attr created;
};

/* Returns a new object, or frees it and fails if the kernel would not make it. */
static void *made(void *object, int error) {
    if (!error)
        return object;
    free(object);
    errno = error;
    return NULL;
}

/* Frees an object if the kernel has let go of it. */
static int unmade(void *object, int error) {
    if (!error)
        free(object);
    return error;
}

/* An old kernel fails the extended query in a way that the library does not fall back from. */
static int query_device(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                        struct ibv_device_attr_ex *attr, size_t size) {
    if (size < sizeof attr->orig_attr)
        return EINVAL;
    memset(attr, 0, size);
    return ibv_cmd_query_device_any(context, input, attr, sizeof attr->orig_attr, NULL, NULL);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr) {
    COMMAND(query_port);
    return ibv_cmd_query_port(context, port, attr, command, sizeof command);
}

static struct ibv_pd *alloc_pd(struct ibv_context *context) {
    COMMAND(alloc_pd);
    /* The driver writes its own number for the PD behind the handle, room or no room. */
    uint32_t response[2];
    struct ibv_pd *pd = calloc(1, sizeof *pd);
    if (!pd)
        return NULL;
    return made(pd,
                ibv_cmd_alloc_pd(context, pd, command, sizeof command, response, sizeof response));
}

static int dealloc_pd(struct ibv_pd *pd) { return unmade(pd, ibv_cmd_dealloc_pd(pd)); }

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *start, size_t length, uint64_t iova,
                             int access) {
    COMMAND(reg_mr);
    struct ib_uverbs_reg_mr_resp response;
    /* The driver would cut the length to 32 bits. */
    if (length == 0 || length > UINT32_MAX)
        return made(NULL, EINVAL);
    struct ibv_mr *mr = calloc(1, sizeof *mr + LIBRARY_ROOM);
    if (!mr)
        return NULL;
    return made(mr, ibv_cmd_reg_mr(pd, start, length, iova, access, mr, command, sizeof command,
                                   &response, sizeof response));
}

static int dereg_mr(struct ibv_mr *mr) { return unmade(mr, ibv_cmd_dereg_mr(mr)); }

static struct ibv_cq *create_cq(struct ibv_context *context, int entries,
                                struct ibv_comp_channel *channel, int vector) {
    COMMAND(create_cq);
    struct ib_uverbs_create_cq_resp response;
    struct ibv_device_attr limits;
    if (ibv_query_device(context, &limits) || entries < 1 || entries > limits.max_cqe)
        return made(NULL, EINVAL);
    struct ibv_cq *cq = calloc(1, sizeof *cq);
    if (!cq)
        return NULL;
    int error = ibv_cmd_create_cq(context, entries, channel, vector, cq, command, sizeof command,
                                  &response, sizeof response);
    /* The driver reports one entry fewer than its ring holds. */
    cq->cqe = entries;
    return made(cq, error);
}

static int destroy_cq(struct ibv_cq *cq) { return unmade(cq, ibv_cmd_destroy_cq(cq)); }

/* The driver checks none of this: it crashes on a refused QP, and overruns its stack on SGEs. */
static int fits(struct ibv_context *context, const struct ibv_qp_cap *cap) {
    struct ibv_device_attr limits;
    if (ibv_query_device(context, &limits))
        return 0;
    uint32_t depth = limits.max_qp_wr, sges = limits.max_sge;
    return cap->max_send_wr <= depth && cap->max_recv_wr <= depth && cap->max_send_sge <= sges &&
           cap->max_recv_sge <= sges;
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr) {
    COMMAND(create_qp);
    struct ib_uverbs_create_qp_resp response;
    if (!fits(pd->context, &attr->cap))
        return made(NULL, EINVAL);
    struct queue_pair *qp = calloc(1, sizeof *qp);
    if (!qp)
        return NULL;
    attr->cap.max_inline_data = 0;
    qp->created = *attr;
    return made(qp, ibv_cmd_create_qp(pd, &qp->library.qp_base, attr, command, sizeof command,
                                      &response, sizeof response));
}

/* The driver has no query. This tells how the QP was made, and the last state asked for. */
static int query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
                    struct ibv_qp_init_attr *created) {
    (void)mask;
    *created = ((struct queue_pair *)qp)->created;
    *attr = (struct ibv_qp_attr){
        .qp_state = qp->state, .cur_qp_state = qp->state, .cap = created->cap, .port_num = 1};
    return 0;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
    COMMAND(modify_qp);
    int error = ibv_cmd_modify_qp(qp, attr, mask, command, sizeof command);
    /* The card has done the abort. It fails the verb only so that the driver does not close twice.
     */
    if (error == ECONNRESET && (mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_ERR)
        return 0;
    return error;
}

static int destroy_qp(struct ibv_qp *qp) { return unmade(qp, ibv_cmd_destroy_qp(qp)); }

static int post_one(struct ibv_qp *qp, const struct ibv_send_wr *request) {
    struct ibv_send_wr copy = *request, *bad;
    /* The driver ignores the inline flag, and follows a Read's SGE even if there is none. */
    if ((copy.send_flags & IBV_SEND_INLINE) || (copy.opcode == IBV_WR_RDMA_READ && !copy.num_sge))
        return EINVAL;
    if (copy.opcode == IBV_WR_SEND_WITH_INV)
        copy.opcode = (enum ibv_wr_opcode)OLD_SEND_WITH_INV;
    else if (copy.opcode > IBV_WR_RDMA_READ)
        return EINVAL;
    /* It ignores `sq_sig_all` too. */
    if (((struct queue_pair *)qp)->created.sq_sig_all)
        copy.send_flags |= IBV_SEND_SIGNALED;
    copy.next = NULL;
    return ibv_cmd_post_send(qp, &copy, &bad);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    for (; request; request = request->next) {
        int error = post_one(qp, request);
        if (error) {
            *bad = request;
            return error;
        }
    }
    return 0;
}

static void free_context(struct ibv_context *context) {
    struct verbs_context *whole = verbs_get_ctx(context);
    verbs_uninit_context(whole);
    free(whole);
}

static const operation operations[OP_COUNT] = {
    [OP_ALLOC_PD] = (operation)alloc_pd,
    [OP_CREATE_CQ] = (operation)create_cq,
    [OP_CREATE_QP] = (operation)create_qp,
    [OP_DEALLOC_PD] = (operation)dealloc_pd,
    [OP_DEREG_MR] = (operation)dereg_mr,
    [OP_DESTROY_CQ] = (operation)destroy_cq,
    [OP_DESTROY_QP] = (operation)destroy_qp,
    [OP_FREE_CONTEXT] = (operation)free_context,
    [OP_MODIFY_QP] = (operation)modify_qp,
    [OP_POLL_CQ] = (operation)ibv_cmd_poll_cq,
    [OP_POST_RECV] = (operation)ibv_cmd_post_recv,
    [OP_POST_SEND] = (operation)post_send,
    [OP_QUERY_DEVICE_EX] = (operation)query_device,
    [OP_QUERY_PORT] = (operation)query_port,
    [OP_QUERY_QP] = (operation)query_qp,
    [OP_REG_MR] = (operation)reg_mr,
    [OP_REQ_NOTIFY_CQ] = (operation)ibv_cmd_req_notify_cq,
};

static struct verbs_context *open_context(struct ibv_device *device, int fd, void *data) {
    COMMAND(get_context);
    struct ib_uverbs_get_context_resp response;
    (void)data;
    struct verbs_context *context =
        _verbs_init_and_alloc_context(device, fd, sizeof *context, NULL, 0);
    if (!context)
        return NULL;
    int error = ibv_cmd_get_context(context, command, sizeof command, &response, sizeof response);
    if (error)
        verbs_uninit_context(context);
    else
        verbs_set_ops(context, operations);
    return made(context, error);
}

static struct ibv_device *new_device(void *sysfs) {
    (void)sysfs;
    return calloc(1, sizeof(struct ibv_device) + LIBRARY_ROOM);
}

static void free_device(struct ibv_device *device) { free(device); }

static const struct match matches[] = {
    {.data = NULL, .other_key = 0, .vendor = 0x18b8, .device = 0xb001, .kind = MATCH_PCI}, {0}};

static const struct provider provider = {
    .name = "amso",
    .oldest_abi = 0,
    .newest_abi = 0,
    .unused = {NULL},
    .unused_import = NULL,
    .matches = matches,
    .open = open_context,
    .new_device = new_device,
    .free_device = free_device,
};

__attribute__((constructor)) static void announce(void) { verbs_register_driver_34(&provider); }
