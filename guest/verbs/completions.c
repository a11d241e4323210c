/* Steps that take completions, and check that each request completes once and in its turn. */
#include "verbs.h"
#include <endian.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PRINTED_BYTES = 64 };
/* A poll sleeps between its tries, as lock-step skips only idle time. */
enum { FIRST_NAP_MICROSECONDS = 50, LONGEST_NAP_MICROSECONDS = 20000 };

struct tally {
    unsigned succeeded, flushed, failed;
};

static struct ibv_cq *cq_of(const struct object *object) {
    if (!object->cq)
        fail("`%s` has no CQ", object->name);
    return object->cq;
}

static bool is_due(const struct request *request) {
    return request->is_signalled && !request->has_completed && !request->is_abandoned;
}

static void check_order(const struct request *request, uint64_t id) {
    uint64_t *last = &request->owner->completed[request->queue];
    const char *name = request->owner->name;
    if (request->has_completed)
        fail("%s %u of `%s` has completed twice", request->verb, request->number, name);
    if (!request->cq || request->is_abandoned)
        return;
    if (id < *last)
        fail("%s %u of `%s` has completed behind a later one", request->verb, request->number,
             name);
    for (const struct request *earlier = requests + *last; earlier < request; earlier++)
        if (earlier->owner == request->owner && earlier->queue == request->queue && is_due(earlier))
            fail("%s %u of `%s` has been passed over", earlier->verb, earlier->number, name);
    *last = id;
}

static void print_arrival(const struct request *request, const struct ibv_wc *completion) {
    const struct ibv_qp *qp = request->owner->qp;
    size_t header = qp && qp->qp_type == IBV_QPT_UD ? sizeof(struct ibv_grh) : 0;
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

/* Returns false if the CQ is empty. */
static bool take_completion(const struct step *step, struct tally *tally) {
    struct ibv_wc completion;
    int got = ibv_poll_cq(cq_of(subject(step)), 1, &completion);
    if (got < 0)
        fail("ibv_poll_cq gave %d", got);
    if (!got)
        return false;
    if (!completion.wr_id || completion.wr_id > request_count)
        fail("a completion is of no request; its status is: %s",
             ibv_wc_status_str(completion.status));
    struct request *request = &requests[completion.wr_id - 1];
    if (!given(step, "quiet"))
        print_completion(request, &completion);
    check_order(request, completion.wr_id);
    request->has_completed = true;
    if (completion.status == IBV_WC_WR_FLUSH_ERR) {
        tally->flushed++;
    } else if (completion.status != IBV_WC_SUCCESS) {
        tally->failed++;
    } else {
        tally->succeeded++;
        if (completion.opcode == IBV_WC_RECV && completion.byte_len == sizeof(struct advertisement))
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
    for (int nap = FIRST_NAP_MICROSECONDS; !is_complete(step, &tally);) {
        if (take_completion(step, &tally)) {
            nap = FIRST_NAP_MICROSECONDS;
            continue;
        }
        if (!time_left()) {
            print_tally(step, &tally);
            fail("no more came within %s", given(step, "within")->text);
        }
        usleep(nap);
        nap = nap < LONGEST_NAP_MICROSECONDS ? nap * 2 : nap;
    }
    judge(step, &tally);
}

void do_drain(const struct step *step) {
    struct tally tally = {0};
    while (take_completion(step, &tally))
        continue;
    judge(step, &tally);
}

void do_arm(const struct step *step) {
    bool solicited_only = given(step, "solicited");
    require(ibv_req_notify_cq(cq_of(subject(step)), solicited_only), "ibv_req_notify_cq");
}

void do_notified(const struct step *step) {
    struct ibv_cq *cq = cq_of(subject(step));
    void *owner;
    await_readable(cq->channel->fd, "notification");
    require(ibv_get_cq_event(cq->channel, &cq, &owner), "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    printf("%s: notified\n", subject(step)->name);
}
