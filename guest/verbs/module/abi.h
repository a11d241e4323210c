// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/*
 * Between `kernel-verbs` and its module. A call is an ioctl. What comes unasked is written to pipes
 * that the program has named. States, opcodes and events have the same numbers on both sides.
 */
#include <linux/ioctl.h>
#include <linux/types.h>

/* All memory of requests and regions is a part of what the device's file maps. */
enum { ARENA_ORDER = 9, ARENA_SIZE = 4096 << ARENA_ORDER, CALL_PIECES = 4 };

enum call_kind {
    CALL_OPEN,
    CALL_PD,
    CALL_CQ,
    CALL_SRQ,
    CALL_REGION,
    CALL_ID,
    CALL_DESTROY,
    CALL_ARM,
    CALL_RECEIVE_SHARED,
    /* The object of these is an id, */
    CALL_BIND,
    CALL_LISTEN,
    CALL_RESOLVE_ADDRESS,
    CALL_RESOLVE_ROUTE,
    CALL_QP,
    CALL_CONNECT,
    CALL_ACCEPT,
    CALL_REJECT,
    CALL_DISCONNECT,
    /* and of these one that has a QP. */
    CALL_MODIFY,
    CALL_QUERY,
    CALL_REGISTER,
    CALL_SEND,
    CALL_RECEIVE,
    CALL_DRAIN,
    CALL_DESTROY_QP,
};

struct offer {
    __u8 ord, ird, retries, rnr_retries, size, data[255];
};

/* The ioctl returns a new object's handle, or else a number that the call asks for. */
struct call {
    __u32 kind, object;
    /* A backlog, a state, a time-out, a size or a flag. It comes back as a key or a QP's number. */
    __u32 number;
    union {
        __s32 pipes[2];
        /* Each is a sockaddr_in or a sockaddr_in6. */
        struct {
            __u32 from[7], to[7];
        } addresses;
        struct offer offer;
        struct {
            __u32 pd, send_cq, receive_cq, srq, sends, receives, pieces, inline_size;
        } qp;
        struct {
            __u64 address;
            __u32 offset, size, rights;
        } region;
        struct {
            __u64 id, remote_address;
            /* `word` is immediate data, or a key to invalidate. `sink` is a Read's region. */
            __u32 opcode, flags, remote_key, word, sink, count;
            struct {
                __u32 offset, size;
            } pieces[CALL_PIECES];
        } request;
    };
};

#define KERNEL_VERBS_CALL _IOWR('V', 0xf0, struct call)

struct connection_news {
    __u32 id, listener, type;
    __s32 status;
    struct offer offer;
};

struct completion_news {
    __u64 id;
    __u32 status, opcode, size, qp, flags, immediate;
};

/* `id` is 0 for the device. */
struct async_news {
    __u32 id, type;
};
