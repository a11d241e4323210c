/* Does what is written to /sys/module/provoke/parameters/act. */
#include <linux/delay.h>
#include <linux/inet.h>
#include <linux/kfence.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <rdma/rdma_cm.h>

static DECLARE_COMPLETION(step);

static int on_event(struct rdma_cm_id *id, struct rdma_cm_event *event) {
    complete(&step);
    return 0;
}

static void post(struct ib_qp *qp, const char *what, struct ib_send_wr *wr) {
    struct ib_wc wc;
    int tries = 200;

    wr->send_flags = IB_SEND_SIGNALED;
    if (ib_post_send(qp, wr, NULL))
        return;
    while (--tries && ib_poll_cq(qp->send_cq, 1, &wc) < 1)
        msleep(10);
    pr_info("provoke: %s: %s\n", what, tries ? ib_wc_status_msg(wc.status) : "no completion");
}

static void ignore(struct ib_cq *cq, void *context) {}

/* Registers one region twice, with no invalidation in between. It frees nothing. */
static void register_twice(void) {
    struct sockaddr_in to = {
        .sin_family = AF_INET, .sin_port = htons(7174), .sin_addr.s_addr = in_aton("192.0.2.2")};
    struct rdma_cm_id *id = rdma_create_id(&init_net, on_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
    struct ib_qp_init_attr attr = {.qp_type = IB_QPT_RC, .cap = {8, 8, 1, 1}};
    struct ib_reg_wr wr = {.wr.opcode = IB_WR_REG_MR,
                           .access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE};
    struct scatterlist sg;
    struct ib_pd *pd;

    rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, 5000);
    wait_for_completion(&step);
    rdma_resolve_route(id, 5000);
    wait_for_completion(&step);
    pd = ib_alloc_pd(id->device, 0);
    attr.send_cq = attr.recv_cq =
        ib_create_cq(id->device, ignore, NULL, NULL, &(struct ib_cq_init_attr){.cqe = 32});
    rdma_create_qp(id, pd, &attr);
    rdma_connect(id, &(struct rdma_conn_param){.initiator_depth = 1, .responder_resources = 1});
    wait_for_completion(&step);
    wr.mr = ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, 4);
    sg_init_one(&sg, kzalloc(4096, GFP_KERNEL), 4096);
    ib_dma_map_sg(id->device, &sg, 1, DMA_BIDIRECTIONAL);
    ib_map_mr_sg(wr.mr, &sg, 1, NULL, 4096);
    wr.key = wr.mr->rkey;
    post(id->qp, "first registration", &wr.wr);
    wr.key = ib_inc_rkey(wr.key);
    post(id->qp, "second registration", &wr.wr);
}

static DEFINE_SPINLOCK(lock);
static int *volatile nowhere;

static void damage_a_list(void) {
    LIST_HEAD(list);
    struct list_head first, second;

    list_add(&first, &list);
    first.prev = &first;
    list_add(&second, &list);
}

/* Only the objects that KFENCE has picked are guarded, and it picks one now and then. */
static void read_freed_memory(void) {
    for (int tries = 0; tries < 1000; tries++) {
        char *volatile object = kmalloc(32, GFP_KERNEL);
        bool guarded = is_kfence_address(object);

        kfree(object);
        if (guarded) {
            /* cppcheck-suppress deallocuse */
            pr_info("provoke: read %d\n", READ_ONCE(*object));
            return;
        }
        msleep(1);
    }
}

static void spin(unsigned int seconds) {
    unsigned long end = jiffies + seconds * HZ;

    spin_lock(&lock);
    while (time_before(jiffies, end))
        cpu_relax();
    spin_unlock(&lock);
}

static void never_rest(struct work_struct *work) {
    for (;;)
        cond_resched();
}

static DECLARE_WORK(restless, never_rest);

static int act(const char *what, const struct kernel_param *unused) {
    if (sysfs_streq(what, "register-twice")) {
        register_twice();
    } else if (sysfs_streq(what, "refcount")) {
        refcount_t count = REFCOUNT_INIT(0);

        refcount_inc(&count);
    } else if (sysfs_streq(what, "hang")) {
        msleep(3500);
    } else if (sysfs_streq(what, "warn")) {
        WARN_ON(1);
    } else if (sysfs_streq(what, "sleep-in-lock")) {
        spin_lock(&lock);
        msleep(1);
        /* The kernel has put its count of locks right. */
        preempt_disable();
        spin_unlock(&lock);
    } else if (sysfs_streq(what, "use-after-free")) {
        read_freed_memory();
    } else if (sysfs_streq(what, "spin")) {
        spin(4);
    } else if (sysfs_streq(what, "spin-for-ever")) {
        local_irq_disable();
        spin(INT_MAX / HZ);
    } else if (sysfs_streq(what, "spin-in-worker")) {
        queue_work(system_unbound_wq, &restless);
    } else if (sysfs_streq(what, "list")) {
        damage_a_list();
    } else if (sysfs_streq(what, "null")) {
        return *nowhere;
    }
    return 0;
}

module_param_call(act, act, NULL, NULL, 0200);
MODULE_DESCRIPTION("Provokes kernel reports");
MODULE_LICENSE("GPL");
