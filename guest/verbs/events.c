/* The connection manager's events, which are kept until a step takes them. */
#include "verbs.h"
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct event *waiting;

/* It is opened when first needed, so that `open` can come before it. */
struct rdma_event_channel *event_channel(void) {
    static struct rdma_event_channel *opened;
    if (!opened)
        opened = require_made(rdma_create_event_channel(), "rdma_create_event_channel");
    return opened;
}

/* RoCEv2 fills private data up with zeros. */
static bool is_advertisement(const struct rdma_conn_param *offer) {
    const char *bytes = offer->private_data;
    size_t length = offer->private_data_len;
    while (length > sizeof(struct advertisement) && !bytes[length - 1])
        length--;
    return length == sizeof(struct advertisement);
}

/* From the event that answers a connect for datagrams, or a join. */
static void learn_path(struct object *connection, struct rdma_ud_param *answer) {
    if (connection->path)
        ibv_destroy_ah(connection->path);
    connection->path = ibv_create_ah(connection->pd, &answer->ah_attr);
    connection->peer.qp = htobe32(answer->qp_num);
    connection->qkey = answer->qkey;
}

bool receive_event(int wait) {
    struct rdma_cm_event *got;
    if (!is_readable(event_channel()->fd, wait))
        return false;
    require(rdma_get_cm_event(event_channel(), &got), "rdma_get_cm_event");
    const struct rdma_conn_param *offer = &got->param.conn;
    struct event *event = allocate(sizeof *event), **end = &waiting;
    *event = (struct event){.owner = got->id->context, .id = got->id, .type = got->event};
    event->ord = offer->initiator_depth;
    if (is_advertisement(offer))
        memcpy(&event->remote, offer->private_data, sizeof event->remote);
    while (*end)
        end = &(*end)->next;
    *end = event;
    if (got->event != RDMA_CM_EVENT_ADDR_RESOLVED && got->event != RDMA_CM_EVENT_ROUTE_RESOLVED) {
        printf("%s: %s", event->owner->name, cm_event_name(got->event));
        if (got->status)
            printf(", status %d", got->status);
        if (offer->private_data_len) {
            fputs(", ", stdout);
            print_bytes(offer->private_data, offer->private_data_len, UINT8_MAX);
        }
        putchar('\n');
    }
    check_event(got->id->context, got->event);
    if (got->id->ps == RDMA_PS_UDP &&
        (got->event == RDMA_CM_EVENT_ESTABLISHED || got->event == RDMA_CM_EVENT_MULTICAST_JOIN))
        learn_path(got->id->context, &got->param.ud);
    rdma_ack_cm_event(got);
    return true;
}

bool awaits_answer(struct object *connection) {
    int64_t due = connection->history.answer_due;
    if (!due || is_device_lost || !has_qp(connection) || connection->history.knows_of_error)
        return false;
    if (milliseconds() < due || is_readable(event_channel()->fd, 0))
        return true;
    report("answer", connection, "a connect has had no answer for %d minutes",
           ANSWER_WITHIN / 60000);
    connection->history.answer_due = 0;
    return false;
}

/* Takes the first of the owner's events that wait. Returns false if there is none. */
static bool take_waiting(const struct object *owner, struct event *taken) {
    struct event **link = &waiting;
    while (*link && (*link)->owner != owner)
        link = &(*link)->next;
    if (!*link)
        return false;
    *taken = **link;
    free(*link);
    *link = taken->next;
    return true;
}

static bool has_waiting(const struct object *owner) {
    const struct event *event = waiting;
    while (event && event->owner != owner)
        event = event->next;
    return event;
}

struct event next_event(struct object *owner) {
    struct event event;
    while (!take_waiting(owner, &event)) {
        /* Another thread may read the event. */
        int most = has_threads()          ? SHORT_NAP / 1000
                   : awaits_answer(owner) ? ANSWER_WITHIN
                                          : -1,
            left = time_left();
        if (!receive_event(left < 0 || (most >= 0 && most < left) ? most : left) &&
            !has_waiting(owner))
            give_up_if_late("event");
    }
    if (event.remote.key)
        owner->remote = event.remote;
    owner->was_established |= event.type == RDMA_CM_EVENT_ESTABLISHED;
    owner->has_ended |= event.type == RDMA_CM_EVENT_DISCONNECTED;
    return event;
}

struct event expect_event(struct object *owner, enum rdma_cm_event_type type) {
    struct event event = next_event(owner);
    if (event.type != type)
        fail("%s came, and not %s", cm_event_name(event.type), cm_event_name(type));
    return event;
}

void claim_events(struct object *connection) {
    for (struct event *event = waiting; event; event = event->next)
        if (event->id == connection->id) {
            event->owner = connection;
            check_event(connection, event->type);
        }
}

void drop_events(const struct object *owner) {
    for (struct event event; take_waiting(owner, &event);)
        if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
            rdma_destroy_id(event.id);
}
