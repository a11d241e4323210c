// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/* The RDMA device, with its domains and its regions. */
#include "tiny.h"
#include <rdma/ib_umem.h>
#if __has_include(<rdma/iter.h>)
#include <rdma/iter.h>
#endif
#ifndef HAS_UMEM_GET_VA
#define ib_umem_get_va ib_umem_get
#endif

struct tiny_region {
    struct ib_mr region;
    struct ib_umem *memory;
};

struct tiny_context {
    struct ib_ucontext context;
};

static int query_device(struct ib_device *device, struct ib_device_attr *limits,
                        struct ib_udata *udata) {
    *limits = (struct ib_device_attr){
        .vendor_id = to_tiny(device)->pci->vendor,
        .vendor_part_id = to_tiny(device)->pci->device,
        .page_size_cap = CARD_PAGE,
        .max_mr_size = MAX_REGION,
        .max_mr = MAX_RESOURCES,
        .max_qp = MAX_RESOURCES,
        .max_pd = INT_MAX,
        .max_cq = INT_MAX,
        .max_cqe = U16_MAX,
        .max_qp_wr = MAX_REQUESTS,
        .max_send_sge = MAX_SGES,
        .max_recv_sge = MAX_SGES,
        .max_sge_rd = 1,
        .max_qp_rd_atom = MAX_READS,
        .max_qp_init_rd_atom = MAX_READS,
    };
    return 0;
}

static int query_port(struct ib_device *device, u32 port, struct ib_port_attr *attributes) {
    struct net_device *net = to_tiny(device)->net;
    bool is_up = netif_running(net) && netif_carrier_ok(net);

    attributes->state = is_up ? IB_PORT_ACTIVE : IB_PORT_DOWN;
    attributes->phys_state = is_up ? IB_PORT_PHYS_STATE_LINK_UP : IB_PORT_PHYS_STATE_DISABLED;
    attributes->max_mtu = IB_MTU_4096;
    attributes->active_mtu = ib_mtu_int_to_enum(net->mtu);
    attributes->active_width = IB_WIDTH_1X;
    attributes->active_speed = IB_SPEED_SDR;
    attributes->max_msg_sz = MAX_REGION;
    attributes->gid_tbl_len = 1;
    return 0;
}

static int describe_port(struct ib_device *device, u32 port, struct ib_port_immutable *fixed) {
    fixed->core_cap_flags = RDMA_CORE_PORT_IWARP;
    fixed->gid_tbl_len = 1;
    return 0;
}

/* The connection manager finds an iWARP device by this: its interface's Ethernet address. */
static int query_gid(struct ib_device *device, u32 port, int index, union ib_gid *gid) {
    memset(gid, 0, sizeof *gid);
    memcpy(gid->raw, to_tiny(device)->net->dev_addr, ETH_ALEN);
    return 0;
}

/* Nothing is mapped into a program, so its context has nothing to it. */
static int open_context(struct ib_ucontext *context, struct ib_udata *udata) { return 0; }

static void close_context(struct ib_ucontext *context) {}

static int make_pd(struct ib_pd *pd, struct ib_udata *udata) {
    container_of(pd, struct tiny_pd, pd)->number = atomic_inc_return(&to_tiny(pd->device)->serial);
    return 0;
}

static int free_pd(struct ib_pd *pd, struct ib_udata *udata) { return 0; }

static u8 rights_of(int access) {
    return (access & IB_ACCESS_LOCAL_WRITE ? LOCAL_WRITE : 0) |
           (access & IB_ACCESS_REMOTE_READ ? REMOTE_READ : 0) |
           (access & IB_ACCESS_REMOTE_WRITE ? REMOTE_WRITE : 0);
}

/* The card copies the list of pages before it replies. */
static int register_pages(struct tiny *tiny, struct new_region *command, struct ib_umem *memory) {
    size_t size = ib_umem_num_dma_blocks(memory, CARD_PAGE) * sizeof(__le64), count = 0;
    struct ib_block_iter block;
    dma_addr_t on_bus;
    __le64 *list = dma_alloc_coherent(&tiny->pci->dev, size, &on_bus, GFP_KERNEL);
    int error;

    if (!list)
        return -ENOMEM;
    rdma_umem_for_each_dma_block(memory, &block, CARD_PAGE) {
        list[count++] = cpu_to_le64(rdma_block_iter_dma_address(&block));
    }
    command->pages = cpu_to_le64(on_bus);
    error = tiny_call(tiny, OP_REGISTER, command, sizeof *command, NULL, 0);
    dma_free_coherent(&tiny->pci->dev, size, list, on_bus);
    return error;
}

static struct ib_mr *make_region(struct ib_pd *pd, u64 start, u64 size, u64 base, int access,
#ifdef HAS_DMAH
                                 struct ib_dmah *hints,
#endif
                                 struct ib_udata *udata) {
    struct tiny *tiny = to_tiny(pd->device);
    struct new_region command = {
        .pd = cpu_to_le32(container_of(pd, struct tiny_pd, pd)->number),
        .base = cpu_to_le64(base),
        .size = cpu_to_le32(size),
        .offset = cpu_to_le16(start % CARD_PAGE),
        .rights = rights_of(access),
    };
    struct tiny_region *made;
    int index, error;

    if (!size || size > MAX_REGION)
        return ERR_PTR(-EINVAL);
    made = kzalloc(sizeof *made, GFP_KERNEL);
    if (!made)
        return ERR_PTR(-ENOMEM);
    error = index = ida_alloc_range(&tiny->stags, 1, MAX_RESOURCES, GFP_KERNEL);
    if (index < 0)
        goto free;
    made->memory = ib_umem_get_va(pd->device, start, size, access);
    error = PTR_ERR_OR_ZERO(made->memory);
    if (error)
        goto free_index;
    made->region.lkey = made->region.rkey = index << 8 | (u8)atomic_inc_return(&tiny->serial);
    command.stag = cpu_to_le32(made->region.lkey);
    error = register_pages(tiny, &command, made->memory);
    if (!error)
        return &made->region;
    ib_umem_release(made->memory);
free_index:
    ida_free(&tiny->stags, index);
free:
    kfree(made);
    return ERR_PTR(error);
}

/* Like each teardown, it cannot fail: a card that does not reply has been stopped. */
static int free_region(struct ib_mr *region, struct ib_udata *udata) {
    struct tiny_region *own = container_of(region, struct tiny_region, region);
    struct tiny *tiny = to_tiny(region->device);

    tiny_call_on(tiny, OP_DEREGISTER, region->lkey);
    ib_umem_release(own->memory);
    ida_free(&tiny->stags, region->lkey >> 8);
    kfree(own);
    return 0;
}

/* The card serves only programs. The connection manager passes over a device that lacks this. */
static struct ib_mr *refuse_kernel_users(struct ib_pd *pd, int access) {
    return ERR_PTR(-EOPNOTSUPP);
}

static const struct ib_device_ops operations = {
    .owner = THIS_MODULE,
    .uverbs_abi_ver = 1,
    .query_device = query_device,
    .query_port = query_port,
    .get_port_immutable = describe_port,
    .query_gid = query_gid,
    .alloc_ucontext = open_context,
    .dealloc_ucontext = close_context,
    .disassociate_ucontext = close_context,
    .alloc_pd = make_pd,
    .dealloc_pd = free_pd,
    .reg_user_mr = make_region,
    .dereg_mr = free_region,
    .get_dma_mr = refuse_kernel_users,
    INIT_RDMA_OBJ_SIZE(ib_ucontext, tiny_context, context),
    INIT_RDMA_OBJ_SIZE(ib_pd, tiny_pd, pd),
};

int tiny_add_rdma(struct tiny *tiny) {
    struct tiny_rdma *rdma = ib_alloc_device(tiny_rdma, device);
    struct ib_device *device;
    int error;

    if (!rdma)
        return -ENOMEM;
    rdma->tiny = tiny;
    device = &rdma->device;
    device->node_type = RDMA_NODE_RNIC;
    device->phys_port_cnt = 1;
    device->num_comp_vectors = 1;
    device->dev.parent = &tiny->pci->dev;
    memcpy(&device->node_guid, tiny->net->dev_addr, ETH_ALEN);
    strscpy(device->iw_ifname, tiny->net->name, sizeof device->iw_ifname);
    /* A program has no doorbell, and asks the kernel for these too. */
    device->uverbs_cmd_mask |=
        BIT_ULL(IB_USER_VERBS_CMD_POST_SEND) | BIT_ULL(IB_USER_VERBS_CMD_POST_RECV) |
        BIT_ULL(IB_USER_VERBS_CMD_POLL_CQ) | BIT_ULL(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
    ib_set_device_ops(device, &operations);
    ib_set_device_ops(device, &tiny_queue_ops);
    ib_set_device_ops(device, &tiny_cm_ops);
    dma_set_max_seg_size(&tiny->pci->dev, UINT_MAX);

    error = ib_device_set_netdev(device, tiny->net, 1);
    if (!error)
        error = ib_register_device(device, "tiny%d", &tiny->pci->dev);
    if (error)
        ib_dealloc_device(device);
    else
        tiny->rdma = rdma;
    return error;
}

void tiny_remove_rdma(struct tiny *tiny) {
    if (!tiny->rdma)
        return;
    ib_unregister_device(&tiny->rdma->device);
    ib_dealloc_device(&tiny->rdma->device);
    tiny->rdma = NULL;
}
