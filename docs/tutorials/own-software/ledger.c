/*
 * ledger serve: appends each record that it is sent to /tmp/ledger, and acknowledges it.
 * ledger send HOST: sends 100 records, connects again when it must, and reports in /tmp/result.
 */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PORT "7000"
enum { RECORDS = 100, ATTEMPTS = 4, PATIENCE_MS = 3000 };

static struct { int in, out; } message;

static struct rdma_cm_id *endpoint(const char *host, int flags) {
    struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP}, *address;
    struct ibv_qp_init_attr qp = {.cap = {2, 2, 1, 1}, .sq_sig_all = 1};
    struct rdma_cm_id *id;
    if (rdma_getaddrinfo(host, PORT, &hints, &address) || rdma_create_ep(&id, address, NULL, &qp))
        return NULL;
    return id;
}

/* A peer that has crashed says nothing, so every wait has its limit. */
static int completes(struct ibv_cq *cq) {
    struct ibv_wc completion;
    for (int waited = 0; waited < PATIENCE_MS; waited++) {
        if (ibv_poll_cq(cq, 1, &completion) == 1)
            return completion.status == IBV_WC_SUCCESS;
        usleep(1000);
    }
    return 0;
}

static int expect(struct rdma_cm_id *id, struct ibv_mr *region) {
    return !rdma_post_recv(id, NULL, &message.in, sizeof message.in, region);
}

static int say(struct rdma_cm_id *id, struct ibv_mr *region, int number) {
    message.out = number;
    return !rdma_post_send(id, NULL, &message.out, sizeof message.out, region, 0) &&
           completes(id->send_cq);
}

static int serve(void) {
    struct rdma_cm_id *listener = endpoint("0.0.0.0", RAI_PASSIVE), *id;
    FILE *ledger = fopen("/tmp/ledger", "a");
    if (!ledger || !listener || rdma_listen(listener, 4))
        err(1, "cannot start");
    while (!rdma_get_request(listener, &id)) {
        struct ibv_mr *region = rdma_reg_msgs(id, &message, sizeof message);
        int is_open = region && expect(id, region) && !rdma_accept(id, NULL);
        while (is_open && completes(id->recv_cq)) {
            int record = message.in;
            fprintf(ledger, "%d\n", record);
            fflush(ledger);
            is_open = expect(id, region) && say(id, region, record);
        }
        rdma_destroy_ep(id);
    }
    err(1, "cannot take a request");
}

/* Returns how many records have been acknowledged by the end of this connection. */
static int send_from(const char *host, int done) {
    struct rdma_cm_id *id = endpoint(host, 0);
    if (!id)
        return done;
    struct ibv_mr *region = rdma_reg_msgs(id, &message, sizeof message);
    if (region && !rdma_connect(id, NULL))
        while (done < RECORDS && expect(id, region) && say(id, region, done + 1) &&
               completes(id->recv_cq))
            done = message.in;
    rdma_destroy_ep(id);
    return done;
}

static int send_all(const char *host) {
    FILE *result = fopen("/tmp/result", "w");
    if (!result)
        err(1, "cannot write the result");
    int done = 0;
    for (int attempt = 1; attempt <= ATTEMPTS && done < RECORDS; attempt++) {
        sleep(attempt - 1);
        done = send_from(host, done);
        fprintf(result, "attempt %d: %d of %d acknowledged\n", attempt, done, RECORDS);
    }
    fclose(result);
    return done < RECORDS;
}

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "serve"))
        return serve();
    if (argc == 3 && !strcmp(argv[1], "send"))
        return send_all(argv[2]);
    errx(2, "usage: ledger serve, or ledger send HOST");
}
