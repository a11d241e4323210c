// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/* Does the calls of `kernel-verbs` with the kernel's verbs, as a storage driver would. */
#include "abi.h"
#include <linux/file.h>
#include <linux/slab.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

/* One open file. Its lock is held for each call. */
struct program {
    struct list_head link;
    struct mutex lock;
    /* Null once that has been removed. */
    struct ib_device *device;
    struct xarray objects;
    atomic_t last_handle;
    /* Each that was posted. They stay to the end, as a wrong driver may complete one twice. */
    struct list_head requests;
    struct page *arena;
    u64 arena_on_bus;
    struct file *async_pipe;
};

struct object {
    struct program *program;
    u32 handle;
    /* The call that has made it. */
    enum call_kind kind;
    struct ib_pd *pd;
    struct ib_cq *cq;
    struct ib_srq *srq;
    struct ib_mr *region;
    struct rdma_cm_id *id;
    /* For an id's events; for a CQ's completions and its notifications. */
    struct file *pipes[2];
    int is_armed;
    /* Of a region. */
    u32 offset, rights;
    bool is_registered;
    /* Its QP has been connected, and not drained. */
    int may_drain;
};

/* main.c */
struct object *add_object(struct program *program, enum call_kind kind);
struct object *find_object(struct program *program, u32 handle, enum call_kind kind);
void tell(struct file *pipe, const void *news, size_t size);
/* It may be called in any context. */
void tell_async(struct program *program, u32 id, enum ib_event_type type);

/* connections.c */
int make_id(struct object *object);
int call_on_id(struct object *object, struct call *call);

/* queues.c */
int make_region(struct object *object, struct call *call);
int make_srq(struct object *object, struct call *call);
int make_qp(struct object *object, struct call *call);
int post_request(struct object *object, const struct call *call);
int call_on_qp(struct object *object, struct call *call);
void free_requests(struct program *program);
