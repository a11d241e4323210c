// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/* The driver of the tiny card. It is an example, and proves nothing about Linux. */
#include "abi.h"
#include <linux/netdevice.h>
#include <linux/pci.h>
#include <rdma/ib_verbs.h>
#include <rdma/iw_cm.h>

struct tiny {
    struct pci_dev *pci;
    void __iomem *registers;
    struct net_device *net;
    /* Null while the card is stopped. */
    struct tiny_rdma *rdma;
    /* The slot for a command, and the ring of events. */
    void *memory;
    dma_addr_t memory_on_bus;
    struct delayed_work serving;
    bool is_started;

    /* It guards all that follows, each QP and each CQ. Events are handled under it. */
    spinlock_t lock;
    bool is_alive;
    u32 taken;
    struct xarray qps, listeners;
    /* Of the one command that awaits its reply. `reply` has room for the longest. */
    u32 tag;
    bool has_reply;
    u8 reply[64] __aligned(8);

    struct mutex calling;
    wait_queue_head_t changed;
    struct ida stags;
    atomic_t serial;
};

struct tiny_rdma {
    struct ib_device device;
    struct tiny *tiny;
};

struct tiny_pd {
    struct ib_pd pd;
    u32 number;
};

/* The card has no CQs. Its completions are sorted into these. */
struct tiny_cq {
    struct ib_cq cq;
    struct ib_wc *entries;
    u32 first, count;
    enum ib_cq_notify_flags armed;
};

struct tiny_qp {
    struct ib_qp qp;
    struct ib_qp_cap cap;
    bool signals_all;
    enum ib_qp_state state;
    /* The requests that have not completed. */
    u32 sends, receives;
    /* Who is owed the result of a connect or an accept, or once that has succeeded the close. */
    struct iw_cm_id *id;
    bool is_passive, is_established;
    /* How many references the connection manager has. */
    atomic_t holders;
};

static inline struct tiny *to_tiny(struct ib_device *device) {
    return container_of(device, struct tiny_rdma, device)->tiny;
}

static inline struct tiny_qp *to_qp(struct ib_qp *qp) {
    return container_of(qp, struct tiny_qp, qp);
}

/* Each function that handles an event, or sends a command without waiting, is called under the
 * lock. */

/* main.c */
void tiny_send(struct tiny *tiny, enum opcode opcode, const void *command, size_t size,
               const void *data, size_t data_size);
/* Sends a command, and sleeps until its reply. That takes the place of its first `size` bytes. */
int tiny_call(struct tiny *tiny, enum opcode opcode, void *command, size_t size, const void *data,
              size_t data_size);
int tiny_call_on(struct tiny *tiny, enum opcode opcode, u32 number);
int tiny_error(enum result result);

/* ethernet.c */
struct net_device *tiny_make_net(void);
void tiny_take_frame(struct tiny *tiny, const void *frame, size_t size);

/* verbs.c */
int tiny_add_rdma(struct tiny *tiny);
void tiny_remove_rdma(struct tiny *tiny);

/* queues.c */
extern const struct ib_device_ops tiny_queue_ops;
void tiny_take_completion(struct tiny *tiny, const struct work *done);
void tiny_take_qp_error(struct tiny *tiny, u32 number);

/* cm.c */
extern const struct ib_device_ops tiny_cm_ops;
void tiny_take_request(struct tiny *tiny, const struct connection *request, size_t data_size);
void tiny_take_result(struct tiny *tiny, const struct connection *event, size_t data_size);
/* For a card that will say no more. */
void tiny_end_connections(struct tiny *tiny);
