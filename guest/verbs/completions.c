/* Steps that take completions, and check that each request completes once and in its turn. */
#include "verbs.h"
#include <endian.h>
#include <stdio.h>
#include <string.h>

enum { PRINTED_BYTES = 64 };

static struct ibv_cq *cq_of(const struct object *object) {
    if (!object->cq)
        fail("`%s` has no CQ", object->name);
    return object->cq;
}

/* It fails the step too, as nothing that follows could be trusted. */
static void out_of_order(const struct request *request, const char *how) {
    report("completion", request->owner, "a %s %s", request->verb, how);
    fail("%s %u of `%s` %s", request->verb, request->number, request->owner->name, how);
}

static void check_order(struct request *request, uint64_t id) {
    uint64_t *last = &request->owner->completed[request->queue], before = *last;
    if (request->has_completed)
        out_of_order(request, "has completed twice");
    request->has_completed = true;
    if (!request->cq || request->is_abandoned)
        return;
    if (id < before)
        out_of_order(request, "has completed behind a later one");
    *last = id;
    for (const struct request *earlier = requests + before; earlier < request; earlier++)
        if (earlier->owner == request->owner && earlier->queue == request->queue && is_due(earlier))
            out_of_order(earlier, "has been passed over");
}

static bool has_its_opcode(const struct request *request, enum ibv_wc_opcode opcode) {
    static const char *const VERBS[] = {[IBV_WC_SEND] = "send",
                                        [IBV_WC_RDMA_WRITE] = "write",
                                        [IBV_WC_RDMA_READ] = "read",
                                        [IBV_WC_BIND_MW] = "bind",
                                        [IBV_WC_LOCAL_INV] = "invalidate"};
    if (request->queue == RECEIVES)
        return opcode == IBV_WC_RECV || opcode == IBV_WC_RECV_RDMA_WITH_IMM;
    return opcode < COUNT_OF(VERBS) && VERBS[opcode] && !strcmp(VERBS[opcode], request->verb);
}

/* Null if that has been destroyed. */
static struct object *connection_of(const struct request *request,
                                    const struct ibv_wc *completion) {
    struct object *object = request->cq ? request->owner : objects;
    while (!request->cq && object &&
           !(has_qp(object) && qp_of(object)->qp_num == completion->qp_num))
        object = object->next;
    return object && has_qp(object) && !request->is_abandoned ? object : NULL;
}

static void check_status(const struct request *request, const struct ibv_wc *completion) {
    struct object *connection = connection_of(request, completion);
    if (!connection)
        return;
    struct history *history = &connection->history;
    if (completion->qp_num != qp_of(connection)->qp_num)
        report("completion", connection, "a %s completes with another QP's number", request->verb);
    if (completion->status != IBV_WC_SUCCESS) {
        /* A datagram's error need not end its QP. */
        if (is_datagram(connection) && !is_in_error(connection))
            return;
        history->has_failure[request->queue] = true;
        history->knows_of_error |= completion->status != IBV_WC_WR_FLUSH_ERR;
        note_end(connection);
        if (completion->status != IBV_WC_WR_FLUSH_ERR)
            for (size_t index = completion->wr_id; index < request_count; index++)
                requests[index].is_late |= requests[index].owner == connection;
        return;
    }
    if (history->has_failure[request->queue])
        report("completion", connection, "a %s succeeds behind a request that has failed",
               request->verb);
    if (!request->is_signalled)
        report("completion", connection, "a %s that is not signalled completes", request->verb);
    if (!has_its_opcode(request, completion->opcode))
        report("completion", connection, "a %s completes with another opcode", request->verb);
    check_data(request, connection, completion);
}

/* Only a request that was posted after the arm is sure to be new. A provider may flush by itself.
 */
static void check_notification(struct ibv_cq *cq, const struct ibv_wc *completion) {
    struct object *owner = cq->cq_context;
    if (!owner->is_armed || completion->status != IBV_WC_SUCCESS ||
        completion->wr_id <= owner->posted_when_armed)
        return;
    owner->is_armed = false;
    /* Another thread could take the notification. */
    if (!has_threads() && !is_readable(cq->channel->fd, PROMPT))
        report("notification", owner, "a CQ that is armed has a new entry, and does not notify");
}

static void print_arrival(const struct request *request, const struct ibv_wc *completion) {
    size_t header = is_datagram(request->owner) ? sizeof(struct ibv_grh) : 0;
    if (completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
        printf("a Write of %u bytes", completion->byte_len);
    else
        print_bytes(request->bytes + header, completion->byte_len - header, PRINTED_BYTES);
    if (header)
        printf(", from QP %u", completion->src_qp);
    if (completion->wc_flags & IBV_WC_WITH_IMM)
        printf(", immediate %u", be32toh(completion->imm_data));
}

static void print_completion(const struct request *request, const struct ibv_wc *completion) {
    printf("%s: %s %u ", request->owner->name, request->verb, request->number);
    if (completion->status == IBV_WC_WR_FLUSH_ERR) {
        puts("flushed");
    } else if (completion->status != IBV_WC_SUCCESS) {
        printf("failed, %s\n", ibv_wc_status_str(completion->status));
    } else if (request->queue == RECEIVES || !strcmp(request->verb, "read")) {
        fputs("succeeded, ", stdout);
        if (request->queue == RECEIVES)
            print_arrival(request, completion);
        else
            print_bytes(request->bytes, request->size, PRINTED_BYTES);
        putchar('\n');
    } else {
        puts("succeeded");
    }
}

bool take_completion(const struct step *step, struct ibv_cq *cq, struct tally *tally) {
    struct ibv_wc completion;
    int got = ibv_poll_cq(cq, 1, &completion);
    if (got < 0)
        fail("ibv_poll_cq gave %d", got);
    if (!got)
        return false;
    if (!completion.wr_id || completion.wr_id > request_count) {
        report("completion", cq->cq_context, "a completion is of no request");
        fail("a completion is of no request; its status is: %s",
             ibv_wc_status_str(completion.status));
    }
    struct request *request = &requests[completion.wr_id - 1];
    if (!given(step, "quiet"))
        print_completion(request, &completion);
    check_order(request, completion.wr_id);
    check_status(request, &completion);
    check_notification(cq, &completion);
    if (completion.status == IBV_WC_WR_FLUSH_ERR) {
        tally->flushed++;
    } else if (completion.status != IBV_WC_SUCCESS) {
        tally->failed++;
    } else {
        tally->succeeded++;
        if (completion.opcode == IBV_WC_RECV &&
            completion.byte_len == sizeof(struct advertisement) && !request->owner->pattern.is_on)
            memcpy(&request->owner->remote, request->bytes, completion.byte_len);
    }
    return true;
}

static bool is_complete(const struct step *step, const struct tally *tally) {
    uint64_t wanted = number(step, "COUNT", 0);
    if (wanted != ALL)
        return tally->succeeded + tally->flushed + tally->failed >= wanted;
    const struct ibv_cq *cq = cq_of(subject(step));
    for (size_t index = request_count; index > 0; index--)
        if (requests[index - 1].cq == cq && is_due(&requests[index - 1]))
            return false;
    return true;
}

static void print_tally(const struct step *step, const struct tally *tally) {
    printf("%s: %u succeeded, %u flushed, %u failed\n", subject(step)->name, tally->succeeded,
           tally->flushed, tally->failed);
}

static void judge(const struct step *step, const struct tally *tally) {
    print_tally(step, tally);
    int allowed = number(step, "allow", ALLOW_NONE);
    if (tally->failed && allowed < ALLOW_ANY)
        fail("a request has failed, and it has no `allow=any`");
    if (tally->flushed && allowed < ALLOW_FLUSHED)
        fail("a request was flushed, and it has no `allow=flushed`");
}

void do_poll(const struct step *step) {
    struct tally tally = {0};
    for (int microseconds = 0; !is_complete(step, &tally);) {
        int64_t polled_at = milliseconds();
        if (take_completion(step, cq_of(subject(step)), &tally)) {
            microseconds = 0;
            continue;
        }
        if (microseconds >= SHORT_NAP)
            check_flushes(cq_of(subject(step)), polled_at);
        if (!time_left()) {
            print_tally(step, &tally);
            fail("no more came within %s", given(step, "within")->text);
        }
        nap(&microseconds, SHORT_NAP);
    }
    judge(step, &tally);
}

void do_drain(const struct step *step) {
    struct tally tally = {0};
    while (take_completion(step, cq_of(subject(step)), &tally))
        continue;
    judge(step, &tally);
}

void do_arm(const struct step *step) {
    bool solicited_only = given(step, "solicited");
    require(ibv_req_notify_cq(cq_of(subject(step)), solicited_only), "ibv_req_notify_cq");
    struct object *owner = cq_of(subject(step))->cq_context;
    if (!solicited_only && !owner->is_armed) {
        owner->is_armed = true;
        owner->posted_when_armed = request_count;
    }
}

void do_notified(const struct step *step) {
    struct ibv_cq *cq = cq_of(subject(step));
    void *owner;
    await_readable(cq->channel->fd, "notification");
    require(ibv_get_cq_event(cq->channel, &cq, &owner), "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    ((struct object *)owner)->is_armed = false;
    printf("%s: notified\n", subject(step)->name);
}
