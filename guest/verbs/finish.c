/* The step that waits for all that is owed. */
#include "verbs.h"

static bool has_failed_silently(const struct object *connection) {
    const struct history *history = &connection->history;
    return !history->knows_of_error && !history->disconnected && !history->failed &&
           !is_device_lost && (history->established || connection->qp) && is_in_error(connection);
}

/* Takes all that has come. */
static void take_news(void) {
    const struct step quiet = {.values = {{.parameter = "quiet"}}, .count = 1};
    while (receive_event(0) || receive_async_event(0, NULL))
        continue;
    for (struct object *object = objects; object; object = object->next) {
        int64_t polled_at = milliseconds();
        if (!object->cq || object->cq->cq_context != object)
            continue;
        for (struct tally tally = {0}; take_completion(&quiet, object->cq, &tally);)
            continue;
        check_flushes(object->cq, polled_at);
    }
}

/* `is_late` says that an event of a failure should have come by now. */
static bool is_anything_owed(bool is_late) {
    bool is_owed = false;
    for (struct object *object = objects; object; object = object->next) {
        is_owed |= awaits_answer(object);
        if (object->kind != CONNECTION || !has_failed_silently(object))
            continue;
        if (!object->history.seen_failing)
            object->history.seen_failing = milliseconds();
        is_owed = true;
        if (is_late && milliseconds() > object->history.seen_failing + PROMPT) {
            report("fatal-event", object, "a QP is in error, and no event or completion says why");
            object->history.knows_of_error = true;
        }
    }
    for (const struct request *request = requests; request < requests + request_count; request++)
        is_owed = is_owed || (!request->is_overdue && is_owed_flush(request));
    return is_owed;
}

void do_finish(const struct step *step) {
    join_steps(NULL);
    for (int microseconds = 0;;) {
        int64_t looked_at = milliseconds();
        take_news();
        /* A program that was stopped meanwhile must look again before it judges. */
        if (!is_anything_owed(milliseconds() - looked_at < PROMPT / 2) || !time_left())
            break;
        nap(&microseconds, LONG_NAP);
    }
    for (const struct object *object = objects; object; object = object->next)
        check_region(object);
}
