// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/* The tiny card's provider for rdma-core. The card maps nothing into a program, so each verb goes
 * to the kernel. */
#include <config.h>
#include <infiniband/driver.h>
#include <stdlib.h>

/* Gives a new object, or frees it if the kernel has refused it. */
static void *unless(int error, void *object) {
    if (error) {
        free(object);
        errno = error;
    }
    return error ? NULL : object;
}

/* Frees an object unless the kernel keeps it. */
static int release(int error, void *object) {
    if (!error)
        free(object);
    return error;
}

static int query_device(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                        struct ibv_device_attr_ex *limits, size_t size) {
    return ibv_cmd_query_device_any(context, input, limits, size, NULL, NULL);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes) {
    return ibv_cmd_query_port(context, port, attributes, &(struct ibv_query_port){},
                              sizeof(struct ibv_query_port));
}

/* The arguments with which a command ends: room for it and for its response. */
#define ROOM(name)                                                                                 \
    &(struct ibv_##name){}, sizeof(struct ibv_##name), &(struct ib_uverbs_##name##_resp){},        \
        sizeof(struct ib_uverbs_##name##_resp)

static struct ibv_pd *make_pd(struct ibv_context *context) {
    struct ibv_pd *pd = calloc(1, sizeof *pd);
    return unless(pd ? ibv_cmd_alloc_pd(context, pd, ROOM(alloc_pd)) : ENOMEM, pd);
}

static int free_pd(struct ibv_pd *pd) { return release(ibv_cmd_dealloc_pd(pd), pd); }

static struct ibv_mr *make_region(struct ibv_pd *pd, void *start, size_t size, uint64_t base,
                                  int access) {
    struct verbs_mr *region = calloc(1, sizeof *region);
    return unless(region ? ibv_cmd_reg_mr(pd, start, size, base, access, region, ROOM(reg_mr))
                         : ENOMEM,
                  region);
}

static int free_region(struct verbs_mr *region) {
    return release(ibv_cmd_dereg_mr(region), region);
}

static struct ibv_cq *make_cq(struct ibv_context *context, int size,
                              struct ibv_comp_channel *channel, int vector) {
    struct ibv_cq *cq = calloc(1, sizeof *cq);
    return unless(
        cq ? ibv_cmd_create_cq(context, size, channel, vector, cq, ROOM(create_cq)) : ENOMEM, cq);
}

static int free_cq(struct ibv_cq *cq) { return release(ibv_cmd_destroy_cq(cq), cq); }

static struct ibv_qp *make_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes) {
    struct verbs_qp *qp = calloc(1, sizeof *qp);
    return unless(qp ? ibv_cmd_create_qp(pd, &qp->qp, attributes, ROOM(create_qp)) : ENOMEM, qp);
}

static int move_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) {
    return ibv_cmd_modify_qp(qp, attributes, mask, &(struct ibv_modify_qp){},
                             sizeof(struct ibv_modify_qp));
}

static int query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask,
                    struct ibv_qp_init_attr *first) {
    return ibv_cmd_query_qp(qp, attributes, mask, first, &(struct ibv_query_qp){},
                            sizeof(struct ibv_query_qp));
}

static int free_qp(struct ibv_qp *qp) { return release(ibv_cmd_destroy_qp(qp), qp); }

static void close_context(struct ibv_context *context) {
    verbs_uninit_context(verbs_get_ctx(context));
    free(verbs_get_ctx(context));
}

static const struct verbs_context_ops operations = {
    .free_context = close_context,
    .query_device_ex = query_device,
    .query_port = query_port,
    .alloc_pd = make_pd,
    .dealloc_pd = free_pd,
    .reg_mr = make_region,
    .dereg_mr = free_region,
    .create_cq = make_cq,
    .destroy_cq = free_cq,
    .poll_cq = ibv_cmd_poll_cq,
    .req_notify_cq = ibv_cmd_req_notify_cq,
    .create_qp = make_qp,
    .modify_qp = move_qp,
    .query_qp = query_qp,
    .destroy_qp = free_qp,
    .post_send = ibv_cmd_post_send,
    .post_recv = ibv_cmd_post_recv,
};

static struct verbs_context *open_context(struct ibv_device *device, int descriptor, void *data) {
    struct verbs_context *context = _verbs_init_and_alloc_context(
        device, descriptor, sizeof *context, NULL, RDMA_DRIVER_UNKNOWN);
    if (!context)
        return NULL;
    int error = ibv_cmd_get_context(context, ROOM(get_context));
    if (error)
        verbs_uninit_context(context);
    else
        verbs_set_ops(context, &operations);
    return unless(error, context);
}

static struct verbs_device *make_device(struct verbs_sysfs_dev *found) {
    return calloc(1, sizeof(struct verbs_device));
}

static void free_device(struct verbs_device *device) { free(device); }

static const struct verbs_match_ent cards[] = {VERBS_PCI_MATCH(0x1234, 0x71e1, NULL), {}};

static const struct verbs_device_ops provider = {
    .name = "tiny",
    .match_min_abi_version = 1,
    .match_max_abi_version = 1,
    .match_table = cards,
    .alloc_device = make_device,
    .uninit_device = free_device,
    .alloc_context = open_context,
};

PROVIDER_DRIVER(tiny, provider);
