// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/* The registers and messages of the datasheet. */
#include <linux/if_ether.h>
#include <linux/types.h>

enum {
    RUN = 0x00,
    MEMORY_LOW = 0x04,
    MEMORY_HIGH = 0x08,
    DOORBELL = 0x0c,
    WRITTEN = 0x10,
    TAKEN = 0x14
};
enum { SLOT = 10 << 10, EVENT_SLOTS = 16, CARD_PAGE = 4096 };
enum {
    MAX_READS = 16,
    MAX_SGES = 4,
    MAX_REQUESTS = 1024,
    MAX_RESOURCES = 4096,
    MAX_REGION = 1 << 26
};

enum opcode {
    OP_GET_ADDRESS = 1,
    OP_CREATE_QP,
    OP_DESTROY_QP,
    OP_REGISTER,
    OP_DEREGISTER,
    OP_LISTEN,
    OP_UNLISTEN,
    OP_CONNECT,
    OP_ACCEPT,
    OP_REJECT,
    OP_DISCONNECT,
    OP_ABORT,
    OP_POST = 0x40,
    OP_FRAME,
    OP_COMPLETION = 0x80,
    OP_REQUEST,
    OP_CONNECTED,
    OP_CLOSED,
    OP_QP_ERROR,
    OP_LINK,
};

enum result {
    R_OK,
    R_INVALID,
    R_NO_ROOM,
    R_REFUSED,
    R_TIMED_OUT,
    R_RESET,
    R_FLUSHED,
    R_TOO_LONG,
    R_REJECTED
};
enum kind { KIND_RECEIVE, KIND_SEND, KIND_WRITE, KIND_READ };
enum { SIGNALLED = 1, SOLICITED = 2, FENCE = 4 };
enum { LOCAL_WRITE = 1, REMOTE_READ = 2, REMOTE_WRITE = 4 };

struct header {
    u8 opcode, result;
    __le16 length;
    __le32 tag;
};

/* A message with one or two numbers: a QP and its domain, an STag, or the state of the link. */
struct numbers {
    struct header header;
    __le32 first, second;
};

struct address {
    struct header header;
    u8 mac[ETH_ALEN], reserved[2];
};

struct new_region {
    struct header header;
    __le32 stag, pd;
    __le64 base, pages;
    __le32 size;
    __le16 offset;
    u8 rights, reserved;
};

struct connection {
    struct header header;
    __le32 qp, listener, request;
    __be32 own_address, peer_address;
    __be16 own_port, peer_port;
    u8 next_hop[ETH_ALEN], ord, ird;
};

struct work {
    struct header header;
    __le32 qp;
    u8 kind, flags, reserved[2];
    __le64 id, remote_address;
    __le32 remote_stag, size;
};

struct sge {
    __le64 address;
    __le32 size, stag;
};
