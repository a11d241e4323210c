// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/* The device's file, the objects of each program, and their end. */
#include "module.h"
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>

/* For the next two, and held while a program's objects go. */
static DEFINE_MUTEX(programs_lock);
static LIST_HEAD(programs);
static struct ib_device *first_device;
static struct workqueue_struct *teller;

void tell(struct file *pipe, const void *news, size_t size) {
    loff_t position = 0;

    kernel_write(pipe, news, size, &position);
}

struct async_work {
    struct work_struct work;
    struct file *pipe;
    struct async_news news;
};

static void tell_later(struct work_struct *work) {
    struct async_work *own = container_of(work, struct async_work, work);

    tell(own->pipe, &own->news, sizeof own->news);
    fput(own->pipe);
    kfree(own);
}

void tell_async(struct program *program, u32 id, enum ib_event_type type) {
    struct async_work *own = program->async_pipe ? kmalloc(sizeof *own, GFP_ATOMIC) : NULL;

    if (!own)
        return;
    own->pipe = get_file(program->async_pipe);
    own->news = (struct async_news){id, type};
    INIT_WORK(&own->work, tell_later);
    queue_work(teller, &own->work);
}

struct object *add_object(struct program *program, enum call_kind kind) {
    struct object *object = kzalloc(sizeof *object, GFP_KERNEL);

    if (!object)
        return NULL;
    *object = (struct object){program, atomic_inc_return(&program->last_handle), kind};
    if (!xa_insert(&program->objects, object->handle, object, GFP_KERNEL))
        return object;
    kfree(object);
    return NULL;
}

struct object *find_object(struct program *program, u32 handle, enum call_kind kind) {
    struct object *object = xa_load(&program->objects, handle);

    return object && object->kind == kind ? object : NULL;
}

static int destroy(struct object *object) {
    int place;

    /* The core only warns of these. */
    if ((object->cq && atomic_read(&object->cq->usecnt)) ||
        (object->srq && atomic_read(&object->srq->usecnt)) ||
        (object->pd && atomic_read(&object->pd->usecnt) > !!object->pd->__internal_mr))
        return -EBUSY;
    if (object->id && object->id->qp) {
        call_on_id(object, &(struct call){.kind = CALL_DISCONNECT});
        /* Not every driver drains after a Terminate. A script can try that with `drain-qp`. */
        if (call_on_qp(object, &(struct call){.kind = CALL_QUERY}) != IB_QPS_SQE)
            call_on_qp(object, &(struct call){.kind = CALL_DRAIN});
        rdma_destroy_qp(object->id);
    }
    if (object->id)
        rdma_destroy_id(object->id);
    if (object->region)
        ib_dereg_mr(object->region);
    if (object->srq)
        ib_destroy_srq(object->srq);
    if (object->cq)
        ib_free_cq(object->cq);
    if (object->pd)
        ib_dealloc_pd(object->pd);
    for (place = 0; place < 2; place++)
        if (object->pipes[place])
            fput(object->pipes[place]);
    kfree(xa_erase(&object->program->objects, object->handle));
    return 0;
}

static void let_go_of_device(struct program *program) {
    /* Until its listener has gone, an id may be added. */
    static const enum call_kind ORDER[] = {CALL_ID,  CALL_ID, CALL_REGION,
                                           CALL_SRQ, CALL_CQ, CALL_PD};
    struct object *object = NULL;
    unsigned long handle;
    size_t turn;

    if (!program->device)
        return;
    for (turn = 0; turn < ARRAY_SIZE(ORDER); turn++) {
        xa_for_each(&program->objects, handle, object) {
            if (find_object(program, handle, ORDER[turn]))
                destroy(object);
        }
    }
    ib_dma_unmap_page(program->device, program->arena_on_bus, ARENA_SIZE, DMA_BIDIRECTIONAL);
    program->device = NULL;
}

static int make(struct object *object, struct call *call) {
    struct ib_device *device = object->program->device;
    struct ib_pd *pd;
    struct ib_cq *cq;

    switch (call->kind) {
    case CALL_PD:
        pd = ib_alloc_pd(device, call->number ? IB_PD_UNSAFE_GLOBAL_RKEY : 0);
        object->pd = IS_ERR(pd) ? NULL : pd;
        return PTR_ERR_OR_ZERO(pd);
    case CALL_CQ:
        object->pipes[0] = fget(call->pipes[0]);
        object->pipes[1] = fget(call->pipes[1]);
        if (!object->pipes[0] || !object->pipes[1])
            return -EBADF;
        cq = ib_alloc_cq(device, object, call->number, 0, IB_POLL_WORKQUEUE);
        object->cq = IS_ERR(cq) ? NULL : cq;
        return PTR_ERR_OR_ZERO(cq);
    case CALL_SRQ:
        return make_srq(object, call);
    case CALL_REGION:
        return make_region(object, call);
    default:
        object->pipes[0] = fget(call->pipes[0]);
        return object->pipes[0] ? make_id(object) : -EBADF;
    }
}

static int carry_out(struct program *program, struct call *call) {
    struct object *object = xa_load(&program->objects, call->object);
    int error;

    switch (call->kind) {
    case CALL_OPEN:
        program->async_pipe = program->async_pipe ?: fget(call->pipes[0]);
        return rdma_protocol_iwarp(program->device, 1);
    case CALL_PD ... CALL_ID:
        object = add_object(program, call->kind);
        error = object ? make(object, call) : -ENOMEM;
        if (object && error)
            destroy(object);
        return error ?: object->handle;
    case CALL_DESTROY:
        return object ? destroy(object) : -ENOENT;
    case CALL_ARM:
        if (object)
            WRITE_ONCE(object->is_armed, true);
        return object ? 0 : -ENOENT;
    case CALL_RECEIVE_SHARED:
        return object && object->srq ? post_request(object, call) : -ENOENT;
    case CALL_BIND ... CALL_DISCONNECT:
        return object && object->id ? call_on_id(object, call) : -ENOENT;
    default:
        return object && object->id && object->id->qp ? call_on_qp(object, call) : -ENOENT;
    }
}

static long take_call(struct file *file, unsigned int command, unsigned long address) {
    struct call __user *theirs = (struct call __user *)address;
    struct program *program = file->private_data;
    struct call call;
    int result;

    if (command != KERNEL_VERBS_CALL)
        return -ENOTTY;
    if (copy_from_user(&call, theirs, sizeof call))
        return -EFAULT;
    if (mutex_lock_killable(&program->lock))
        return -EINTR;
    result = program->device ? carry_out(program, &call) : -ENODEV;
    mutex_unlock(&program->lock);
    return put_user(call.number, &theirs->number) ?: result;
}

static int map_arena(struct file *file, struct vm_area_struct *area) {
    struct program *program = file->private_data;

    return vm_iomap_memory(area, page_to_phys(program->arena), ARENA_SIZE);
}

static int end_program(struct inode *inode, struct file *file) {
    struct program *program = file->private_data;

    mutex_lock(&programs_lock);
    let_go_of_device(program);
    list_del(&program->link);
    mutex_unlock(&programs_lock);
    free_requests(program);
    xa_destroy(&program->objects);
    if (program->async_pipe)
        fput(program->async_pipe);
    if (program->arena)
        __free_pages(program->arena, ARENA_ORDER);
    kfree(program);
    return 0;
}

static int begin_program(struct inode *inode, struct file *file) {
    struct program *program = kzalloc(sizeof *program, GFP_KERNEL);
    int error = -ENOMEM;

    if (!program)
        return error;
    file->private_data = program;
    mutex_init(&program->lock);
    xa_init(&program->objects);
    INIT_LIST_HEAD(&program->requests);
    program->arena = alloc_pages(
        GFP_KERNEL | __GFP_ZERO | __GFP_NOWARN | __GFP_COMP | __GFP_RETRY_MAYFAIL, ARENA_ORDER);
    mutex_lock(&programs_lock);
    list_add(&program->link, &programs);
    if (!first_device) {
        error = -ENODEV;
    } else if (program->arena) {
        program->arena_on_bus =
            ib_dma_map_page(first_device, program->arena, 0, ARENA_SIZE, DMA_BIDIRECTIONAL);
        error = ib_dma_mapping_error(first_device, program->arena_on_bus);
        program->device = error ? NULL : first_device;
    }
    mutex_unlock(&programs_lock);
    if (error)
        end_program(inode, file);
    return error;
}

static int add_device(struct ib_device *device) {
    mutex_lock(&programs_lock);
    first_device = first_device ?: device;
    mutex_unlock(&programs_lock);
    return 0;
}

static void remove_device(struct ib_device *device, void *unused) {
    struct program *program = NULL;

    mutex_lock(&programs_lock);
    if (device == first_device) {
        first_device = NULL;
        list_for_each_entry(program, &programs, link) {
            mutex_lock(&program->lock);
            tell_async(program, 0, IB_EVENT_DEVICE_FATAL);
            let_go_of_device(program);
            mutex_unlock(&program->lock);
        }
    }
    mutex_unlock(&programs_lock);
}

static const struct file_operations OPERATIONS = {.owner = THIS_MODULE,
                                                  .open = begin_program,
                                                  .release = end_program,
                                                  .unlocked_ioctl = take_call,
                                                  .mmap = map_arena};
static struct miscdevice device_file = {MISC_DYNAMIC_MINOR, "kernel-verbs", &OPERATIONS};
static struct ib_client client = {
    .name = "kernel_verbs", .add = add_device, .remove = remove_device};

/* It stays for as long as its guest, so it has no exit. */
static int __init load(void) {
    int error;

    teller = alloc_ordered_workqueue("kernel_verbs", 0);
    if (!teller)
        return -ENOMEM;
    error = ib_register_client(&client);
    if (!error) {
        error = misc_register(&device_file);
        if (error)
            ib_unregister_client(&client);
    }
    if (error)
        destroy_workqueue(teller);
    return error;
}

module_init(load);
MODULE_DESCRIPTION("The kernel's side of rnicsim's command verbs");
MODULE_LICENSE("Dual BSD/GPL");
