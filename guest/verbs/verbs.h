/* `verbs` does the steps of a script on a guest's RDMA device. docs/reference/verbs.md is its
 * manual. */
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* What a name stands for. Each is a bit, so that a step can take several. */
enum kind { CONNECTION = 1, LISTENER = 2, CQ = 4, SRQ = 8, PD = 16, REGION = 32, WINDOW = 64 };
enum { ANY_KIND = 127 };
enum queue { SENDS, RECEIVES };

/* A region as its peer learns of it: in network byte order, and laid out as rping's is. */
struct advertisement {
    uint64_t address;
    uint32_t key, size;
};

/* What the two ends of a connection that is made by hand tell each other, in network byte order. */
struct endpoint {
    union ibv_gid gid;
    uint32_t qp, psn;
};

/* Whatever has a name. Its pointers are null until it is made, and once it is destroyed. */
struct object {
    struct object *next;
    const char *name;
    enum kind kind;
    struct rdma_cm_id *id;
    /* A connection has these three too: those of its QP. */
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_pd *pd;
    struct ibv_mr *region;
    struct ibv_mw *window;
    /* Of a QP that was made by hand: it, its address's place among the GIDs, and its peer. */
    struct ibv_qp *qp;
    int gid_index;
    struct endpoint peer;
    /* Where its datagrams go. */
    struct ibv_ah *path;
    /* What a connection's peer has last advertised. */
    struct advertisement remote;
    /* How many Reads at a time the peer takes, by its request. */
    uint8_t asked_ord;
    /* A step has taken its ESTABLISHED; its DISCONNECTED. */
    bool was_established, has_ended;
    /* For each queue: how many requests were posted, and the `wr_id` of the last to complete. */
    unsigned posted[2];
    uint64_t completed[2];
};

struct request {
    /* A connection, or an SRQ. */
    struct object *owner;
    /* The name of the step that posted it. */
    const char *verb;
    enum queue queue;
    /* Its place in that queue, from 1. */
    unsigned number;
    /* Where it completes. Null for a receive of an SRQ. */
    const struct ibv_cq *cq;
    const char *bytes;
    size_t size;
    /* The region that was registered for it and the rest of its step, if it is their first. */
    struct ibv_mr *buffer;
    bool is_signalled, has_completed, is_abandoned;
};

/* A word of a step, as its parameter's type reads it. */
struct value {
    const char *parameter;
    /* It ends with a NUL, and may hold others. */
    const char *text;
    size_t length;
    uint64_t number;
    struct object *object;
};

enum { MAX_VALUES = 24 };

struct step {
    const struct verb *verb;
    int line;
    /* It began with `try`. */
    bool may_fail;
    struct value values[MAX_VALUES];
    int count;
};

/* A kind of step. */
struct verb {
    const char *name;
    /* Its parameters, with a space between them. Places are given in order, options by name. */
    const char *places, *options;
    /* What its first place names, if it can make that. */
    enum kind makes;
    void (*run)(const struct step *step);
};

enum { STEP_FAILED = 1, BAD_SCRIPT = 2 };
enum { DEFAULT_READS = 4, MOST_RETRIES = 7, DEFAULT_QKEY = 0x11111111 };
enum { ALL_RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

/* Each file uses only those that stand before it here. */

/* failure.c */
/* The line that is being read, and the step that is being done: null while the script is read. */
extern int current_line;
extern const struct step *current;
/* Does a step. One that may fail returns either way. */
void perform(const struct step *step);
/* Ends the step that is being read or done. */
__attribute__((noreturn)) __attribute__((format(printf, 1, 2))) void fail(const char *format, ...);
/* Fails unless `result` is 0. Any other is an error's number, or -1 with that in errno. */
void require(int result, const char *function);
/* Fails if `made` is null. */
void *require_made(void *made, const char *function);
void *allocate(size_t size);

/* values.c */
/* Sets the `number` or the `object` that a value's text stands for. */
void interpret(struct value *value, enum kind makes);
bool is_flag(const char *parameter);
bool is_same_word(const char *one, const char *other);
const char *async_event_name(enum ibv_event_type type);
const char *cm_event_name(enum rdma_cm_event_type type);
const char *state_name(enum ibv_qp_state state);
/* Null if the step does not give this parameter. */
const struct value *given(const struct step *step, const char *parameter);
uint64_t number(const struct step *step, const char *parameter, uint64_t otherwise);
/* What a parameter names, which must exist. Null if it is not given. */
struct object *named(const struct step *step, const char *parameter);
/* What a step's first place names, which must exist. */
struct object *subject(const struct step *step);
bool exists(const struct object *object);
/* Prints `3 bytes "abc"`, with at most `most` of them. */
void print_bytes(const void *bytes, size_t length, size_t most);
enum { ALLOW_NONE, ALLOW_FLUSHED, ALLOW_ANY };
#define ALL UINT64_MAX

/* script.c */
/* Reads the next step from `*text`, and moves that on. Returns false at its end. */
bool read_step(const struct verb *verbs, char **text, struct step *step);
void print_usage(const struct verb *verb);

/* waits.c */
void start_clock(void);
/* Milliseconds until the step's `within` runs out, or -1 without one. */
int time_left(void);
void await_readable(int descriptor, const char *what);

/* resources.c */
struct ibv_context *device(void);
struct ibv_pd *domain(const struct step *step);
struct ibv_cq *make_cq(struct object *owner, int size);
struct ibv_qp *qp_of(const struct object *connection);
/* What a step's options say of a new QP. Makes its CQ, unless they name one. */
struct ibv_qp_init_attr describe_qp(const struct step *step, struct object *connection);
/* Moves a QP to a state that needs no peer. */
void move_qp(const struct object *connection, enum ibv_qp_state state);
struct advertisement advertise(const struct object *region);
/* The object that a step makes, which must not exist yet. */
struct object *fresh(const struct step *step);
void do_open(const struct step *), do_pd(const struct step *), do_cq(const struct step *),
    do_srq(const struct step *), do_region(const struct step *), do_window(const struct step *),
    do_show(const struct step *), do_modify(const struct step *), do_query(const struct step *),
    do_async(const struct step *);

/* requests.c */
/* Each request that was posted. A `wr_id` is a place in this list, counted from 1. */
extern struct request *requests;
extern size_t request_count;
/* Posts the receives of a step's `receives`. */
void post_first_receives(const struct step *step, struct object *connection);
/* No completion of its requests is waited for any more. */
void abandon_requests(const struct object *owner);
/* Deregisters the buffers that were made for its requests. */
void release_buffers(const struct object *owner);
void do_recv(const struct step *), do_send(const struct step *), do_write(const struct step *),
    do_read(const struct step *), do_bind(const struct step *);

/* connections.c */
struct sockaddr *look_up(const struct value *endpoint);
void destroy_id(struct object *owner);
void do_listen(const struct step *), do_resolve(const struct step *),
    do_request(const struct step *), do_connect(const struct step *),
    do_accept(const struct step *), do_reject(const struct step *),
    do_disconnect(const struct step *), do_event(const struct step *);

/* by_hand.c */
void do_qp(const struct step *), do_exchange(const struct step *), do_ready(const struct step *);

/* teardown.c */
void do_destroy(const struct step *), do_destroy_qp(const struct step *);

/* completions.c */
void do_poll(const struct step *), do_drain(const struct step *), do_arm(const struct step *),
    do_notified(const struct step *);
