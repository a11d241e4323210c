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

/* What has been seen of a connection, for the rules. */
struct history {
    bool is_active, established, failed, disconnected;
    /* The program has asked for its QP's end, or has been told of an error. */
    bool knows_of_error;
    /* For each queue: whether a request has failed. */
    bool has_failure[2];
    /* When its connect must have been answered, and when its QP was first seen in error. Or 0. */
    int64_t answer_due, seen_failing;
};

/* A part of a region. */
struct span {
    uint32_t offset, size;
};

struct pattern {
    bool is_on;
    /* A region's, or that of the region which a connection has advertised. It is never freed. */
    const char *memory;
    size_t size;
    /* How many Sends. */
    unsigned sent, received;
    /* A Send tells of it. */
    struct span last_write;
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
    /* Of a CQ. */
    bool has_outlived_destroy;
    struct ibv_mr *region;
    struct ibv_mw *window;
    /* Of a QP that was made by hand: it, its address's place among the GIDs, and its peer. */
    struct ibv_qp *qp;
    int gid_index;
    struct endpoint peer;
    /* Where its datagrams go, with which key, and the multicast group that it has joined. */
    struct ibv_ah *path;
    uint32_t qkey;
    struct sockaddr *group;
    /* What a connection's peer has last advertised. */
    struct advertisement remote;
    /* How many Reads at a time the peer takes, by its request. */
    uint8_t asked_ord;
    /* A step has taken its ESTABLISHED; its DISCONNECTED. */
    bool was_established, has_ended;
    /* For each queue: how many requests were posted, and the `wr_id` of the last to complete. */
    unsigned posted[2];
    uint64_t completed[2];
    struct history history;
    struct pattern pattern;
    /* Since when its requests are due to be flushed, or 0. */
    int64_t ended_at;
    /* Of a CQ that owes a notification: how many requests had been posted when it was armed. */
    bool is_armed;
    size_t posted_when_armed;
    /* Into how many SGEs a request of a connection is cut. */
    unsigned pieces;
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
    /* Its memory is not a named region's; it was posted before the connection was made. */
    bool has_own_memory, is_early;
    /* It was posted after the connection's end, or while news that may tell of that waited. */
    bool is_late;
    /* It has been reported as never flushed. */
    bool is_overdue;
    /* It is a Write or a Read of the pattern, this far into the peer's region. */
    bool has_pattern;
    uint64_t remote_offset;
    int64_t posted_at;
};

/* An event that has been printed, and that no step has taken. */
struct event {
    struct event *next;
    /* For a request that is the listener, and `id` is new. */
    const struct object *owner;
    struct rdma_cm_id *id;
    enum rdma_cm_event_type type;
    struct advertisement remote;
    /* Of a request: how many Reads the other side takes at a time. */
    uint8_t ord;
};

struct tally {
    unsigned succeeded, flushed, failed;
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
    /* It began with `try`; with `spawn`. */
    bool may_fail, is_spawned;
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

enum { PAGE = 4096, MOST_PIECES = 4 };
/* So many blank bytes follow a region. */
enum { GUARD = 64 };
/* Milliseconds for what is due at once, and for the answer to a connect. A driver may take 340 s.
 */
enum { PROMPT = 3000, ANSWER_WITHIN = 420000 };
/* Microseconds. A wait that polls sleeps between its tries, as lock-step skips only idle time. */
enum { SHORT_NAP = 20000, LONG_NAP = 1000000 };
enum { STEP_FAILED = 1, BAD_SCRIPT = 2 };
enum { DEFAULT_READS = 4, MOST_RETRIES = 7, DEFAULT_QKEY = 0x11111111 };
enum { ALL_RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

/* failure.c */
/* The line that is being read, and the step that is being done: null while the script is read. */
extern int current_line;
extern __thread const struct step *current;
/* Does a step. One that may fail returns either way. */
void perform(const struct step *step);
/* Ends the step that is being read or done. */
__attribute__((noreturn)) __attribute__((format(printf, 1, 2))) void fail(const char *format, ...);
/* Fails unless `result` is 0. Any other is an error's number, or -1 with that in errno. */
void require(int result, const char *function);
/* Fails if `made` is null. */
void *require_made(void *made, const char *function);
void *allocate(size_t size);
/* Writes a line to the port at which rnicsim listens. */
__attribute__((format(printf, 1, 2))) void tell_host(const char *format, ...);

/* user_side.c, or kernel_side.c */
/* How the text of a wrong answer begins, as the two sides have other code in a driver. */
extern const char SIDE[];
/* For requests and regions. It is blank, and begins at a page. */
void *allocate_memory(size_t size);
/* Fails for a step that this side cannot do. */
void check_side(const struct step *step);
int drain_qp(struct ibv_qp *qp);
struct ibv_pd *make_pd_with_global_key(void);

/* lock.c */
void take_lock(void), drop_lock(void);
/* Makes a call while other threads go on. */
#define UNLOCKED(call)                                                                             \
    ({                                                                                             \
        drop_lock();                                                                               \
        __auto_type result = (call);                                                               \
        take_lock();                                                                               \
        result;                                                                                    \
    })

/* threads.c */
bool has_threads(void);
/* Does a step of the script, or starts its thread. */
void begin_step(const struct step *step);
/* Waits for the threads that cannot run beside `step`, or for all. */
void join_steps(const struct step *step);
void do_join(const struct step *);

/* values.c */
extern struct object *objects;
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
int64_t milliseconds(void);
void start_clock(void);
/* Milliseconds until the step's `within` runs out, or -1 without one. */
int time_left(void);
/* Fails if that is 0. */
void give_up_if_late(const char *what);
/* `wait` is in milliseconds, or -1. */
bool is_readable(int descriptor, int wait);
void await_readable(int descriptor, const char *what);
/* Sleeps, each time twice as long. `microseconds` starts at 0. */
void nap(int *microseconds, int longest);

/* device.c */
/* Then nothing is owed any more. */
extern bool is_device_lost;
struct ibv_context *device(void);
bool is_iwarp(void);
bool has_qp(const struct object *connection);
struct ibv_qp *qp_of(const struct object *connection);
bool is_datagram(const struct object *connection);
bool is_in_state(const struct object *connection, enum ibv_qp_state state);
bool is_in_error(const struct object *connection);

/* resources.c */
struct ibv_pd *domain(const struct step *step);
struct ibv_cq *make_cq(struct object *owner, int size);
/* What a step's options say of a new QP. Makes its CQ, unless they name one. */
struct ibv_qp_init_attr describe_qp(const struct step *step, struct object *connection);
/* Moves a QP to a state that needs no peer. */
void move_qp(struct object *connection, enum ibv_qp_state state);
struct advertisement advertise(const struct object *region);
/* The same, for the peer of `connection`. */
struct advertisement advertise_on(struct object *connection, const struct object *region);
/* The object that a step makes, which must not exist yet. */
struct object *fresh(const struct step *step);
void do_open(const struct step *), do_pd(const struct step *), do_cq(const struct step *),
    do_srq(const struct step *), do_region(const struct step *), do_window(const struct step *),
    do_show(const struct step *);

/* management.c */
/* Prints the next asynchronous event, if one comes within `wait`. `type` may be null. */
bool receive_async_event(int wait, enum ibv_event_type *type);
void do_modify(const struct step *), do_query(const struct step *), do_async(const struct step *);

/* posted.c */
/* Each request that was posted. A `wr_id` is a place in this list, counted from 1. */
extern struct request *requests;
extern size_t request_count;
bool is_due(const struct request *request);
/* No completion of its requests is waited for any more. */
void abandon_requests(const struct object *owner);
/* Deregisters the buffers that were made for its requests. */
void release_buffers(const struct object *owner);

/* requests.c */
/* Posts the receives of a step's `receives`. */
void post_first_receives(const struct step *step, struct object *connection);
void do_recv(const struct step *), do_send(const struct step *), do_write(const struct step *),
    do_read(const struct step *), do_bind(const struct step *), do_invalidate(const struct step *);

/* addresses.c */
struct sockaddr *look_up(const struct value *endpoint);
socklen_t size_of_address(const struct sockaddr *address);

/* events.c */
struct rdma_event_channel *event_channel(void);
/* Prints and keeps the next event of any connection, if one comes within `wait`. */
bool receive_event(int wait);
struct event next_event(struct object *owner);
/* Fails unless the next is of this type. */
struct event expect_event(struct object *owner, enum rdma_cm_event_type type);
/* For a request that has got a name: the events of its id are no longer its listener's. */
void claim_events(struct object *connection);
void drop_events(const struct object *owner);
/* Whether its connect has no answer, and may yet get one. */
bool awaits_answer(struct object *connection);

/* connections.c */
void make_id(const struct step *step, struct object *owner);
void destroy_id(struct object *owner);
void make_qp(const struct step *step, struct object *connection);
void do_listen(const struct step *), do_resolve(const struct step *),
    do_request(const struct step *), do_connect(const struct step *),
    do_accept(const struct step *), do_reject(const struct step *),
    do_disconnect(const struct step *), do_event(const struct step *),
    do_notify(const struct step *), do_migrate(const struct step *);

/* multicast.c */
void leave_group(struct object *member);
void do_multicast(const struct step *), do_leave(const struct step *);

/* by_hand.c */
void do_qp(const struct step *), do_exchange(const struct step *), do_ready(const struct step *);

/* teardown.c */
void do_destroy(const struct step *), do_destroy_qp(const struct step *),
    do_drain_qp(const struct step *);

/* completions.c */
/* Returns false if the CQ is empty. */
bool take_completion(const struct step *step, struct ibv_cq *cq, struct tally *tally);
void do_poll(const struct step *), do_drain(const struct step *), do_arm(const struct step *),
    do_notified(const struct step *);

/* rules.c */
/* Tells of a wrong answer, once. The text names no object, so that it is the same in any script. */
__attribute__((format(printf, 3, 4))) void report(const char *rule, const struct object *object,
                                                  const char *format, ...);
/* Its requests are now due to be flushed. */
void note_end(struct object *connection);
bool is_owed_flush(const struct request *request);
void check_event(struct object *owner, enum rdma_cm_event_type type);
/* For a CQ that was empty at `polled_at`, or later. */
void check_flushes(const struct ibv_cq *cq, int64_t polled_at);

/* finish.c */
void do_finish(const struct step *);

/* pattern.c */
void fill_region(struct object *region, void *bytes, size_t size);
void check_region(const struct object *region);
/* Before a Send or a Write is posted, and after. */
void fill_request(const struct request *request, char *bytes);
void note_request(const struct request *request);
/* For a request that has succeeded on `connection`. */
void check_data(const struct request *request, struct object *connection,
                const struct ibv_wc *completion);
