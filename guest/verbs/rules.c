/*
 * The rules by which a driver's answer is wrong.
 *
 * completion    Each request completes once and in its turn, an unsignalled one only if it fails,
 *               and none succeeds behind a failure (ibv_poll_cq(3); RFC 5040, 5.5).
 * flush         A QP in error completes all its requests (InfiniBand 10.3.1.7), and an iWARP
 *               stream that has ended leaves none (RFC 5040, 6.2).
 * data          What has completed has been placed, and so have the Writes before a Send
 *               (RFC 5040, 5.5).
 * event-order   A connection is established at most once, and then ends at most once (rdma_cm(7)).
 * answer        A connect ends in one of the events that rdma_get_cm_event(3) lists for it.
 * fatal-event   An error that no completion tells of is an event (ibv_get_async_event(3)).
 * notification  A CQ that is armed notifies of its next entry (ibv_req_notify_cq(3)).
 */
#include "verbs.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The host hears of so many. */
enum { MOST_REPORTS = 16 };

void report(const char *rule, const struct object *object, const char *format, ...) {
    static char *reported[MOST_REPORTS];
    char *text;
    va_list arguments;
    va_start(arguments, format);
    require(vasprintf(&text, format, arguments) < 0 ? -1 : 0, "vasprintf");
    va_end(arguments);
    size_t place = 0;
    while (place < MOST_REPORTS && reported[place] && strcmp(reported[place], text))
        place++;
    if (place == MOST_REPORTS || reported[place]) {
        free(text);
        return;
    }
    reported[place] = text;
    printf("%s: wrong answer (%s): %s%s\n", object->name, rule, SIDE, text);
    tell_host("wrong-answer %s %s%s\n", rule, SIDE, text);
}

void note_end(struct object *connection) {
    if (!connection->ended_at)
        connection->ended_at = milliseconds();
}

void check_event(struct object *owner, enum rdma_cm_event_type type) {
    struct history *history = &owner->history;
    bool is_failure = type == RDMA_CM_EVENT_REJECTED || type == RDMA_CM_EVENT_UNREACHABLE ||
                      type == RDMA_CM_EVENT_CONNECT_ERROR;
    bool is_end = type == RDMA_CM_EVENT_DISCONNECTED, is_start = type == RDMA_CM_EVENT_ESTABLISHED;
    if (owner->kind != CONNECTION)
        return;
    if (type == RDMA_CM_EVENT_DEVICE_REMOVAL)
        is_device_lost = true;
    if (!is_failure && !is_end && !is_start)
        return;
    const char *before = history->disconnected  ? "DISCONNECTED"
                         : history->failed      ? "a failure"
                         : history->established ? "ESTABLISHED"
                                                : NULL;
    /* On InfiniBand a reject may follow ESTABLISHED, and a passive end need not see that at all. */
    bool is_strict = is_iwarp() && history->is_active;
    if (before && (is_start || (is_end && history->disconnected) || (is_failure && is_strict)))
        report("event-order", owner, "%s comes after %s", cm_event_name(type), before);
    else if (is_end && is_strict && !history->established)
        report("event-order", owner, "DISCONNECTED comes with no ESTABLISHED before it");
    history->established |= is_start;
    history->failed |= is_failure;
    history->disconnected |= is_end;
    history->answer_due = 0;
    /* On InfiniBand it is the program that moves the QP to error then. */
    if (is_end && is_iwarp())
        note_end(owner);
}

bool is_owed_flush(const struct request *request) {
    const struct object *owner = request->owner;
    /* An iWARP QP may be idle after an orderly close, and then keeps the receives that it gets. */
    return request->cq && is_due(request) && owner->ended_at && !is_device_lost &&
           (request->is_early || !is_iwarp() || is_in_error(owner));
}

void check_flushes(const struct ibv_cq *cq, int64_t polled_at) {
    const struct object *owner = cq->cq_context;
    for (struct request *request = requests; request < requests + request_count; request++) {
        int64_t since = request->owner->ended_at > request->posted_at ? request->owner->ended_at
                                                                      : request->posted_at;
        if (request->cq == cq && polled_at > since + PROMPT && !request->is_overdue &&
            is_owed_flush(request)) {
            report("flush", request->owner, "a %s that was posted %s the end is never flushed%s",
                   request->queue == SENDS ? "send request" : "receive",
                   request->is_late ? "after" : "before",
                   owner->has_outlived_destroy ? ", after a failed destroy of its CQ" : "");
            request->is_overdue = true;
        }
    }
}
