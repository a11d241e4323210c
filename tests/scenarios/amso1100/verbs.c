/*
 * Goes through what rping and ucmatose leave out, with both ends in one process at ADDRESS.
 * Each case prints its name when it has passed.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            errx(1, "line %d: %s (errno %d)", __LINE__, #condition, errno);                        \
    } while (0)

/* The buffer's page list takes some twenty verbs. THREADS is more than a verb queue holds. */
enum { DEPTH = 32, BUFFER = 2 << 20, PRIVATE = 200, THREADS = 24, PORT = 9000 };

struct end {
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    struct ibv_comp_channel *wakeups;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    unsigned char *data;
};

static struct sockaddr_in address = {.sin_family = AF_INET};
static struct rdma_cm_id *listener;
static struct ibv_pd *pd;
static struct end client, server;

static struct rdma_cm_event *expect(const struct end *end, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    CHECK(!rdma_get_cm_event(end->events, &event));
    if (event->event != type)
        errx(1, "%s (%d), not %s", rdma_event_str(event->event), event->status,
             rdma_event_str(type));
    return event;
}

static int status_of(const struct end *end, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event = expect(end, type);
    int status = event->status;
    rdma_ack_cm_event(event);
    return status;
}

static void equip(struct end *end, int entries) {
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    end->mr = ibv_reg_mr(pd, end->data, BUFFER, access);
    end->cq = ibv_create_cq(pd->context, entries, NULL, end->wakeups, 0);
    struct ibv_qp_init_attr attr = {.send_cq = end->cq,
                                    .recv_cq = end->cq,
                                    .qp_type = IBV_QPT_RC,
                                    .cap = {DEPTH, DEPTH, 4, 4, 0}};
    CHECK(end->mr && end->cq && !rdma_create_qp(end->id, pd, &attr));
}

static void release(struct end *end) {
    rdma_destroy_qp(end->id);
    CHECK(!rdma_destroy_id(end->id) && !ibv_destroy_cq(end->cq) && !ibv_dereg_mr(end->mr));
}

static struct rdma_conn_param offering(const void *data) {
    return (struct rdma_conn_param){.private_data = data,
                                    .private_data_len = PRIVATE,
                                    .responder_resources = 4,
                                    .initiator_depth = 4};
}

static void dial(int port) {
    struct sockaddr_in to = address;
    to.sin_port = htons(port);
    CHECK(!rdma_create_id(client.events, &client.id, NULL, RDMA_PS_TCP));
    CHECK(!rdma_resolve_addr(client.id, NULL, (struct sockaddr *)&to, 2000));
    status_of(&client, RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(!rdma_resolve_route(client.id, 2000));
    status_of(&client, RDMA_CM_EVENT_ROUTE_RESOLVED);
    equip(&client, 2 * DEPTH);
    struct rdma_conn_param param = offering(client.data);
    CHECK(!rdma_connect(client.id, &param));
}

static void take_private_data(struct rdma_cm_event *event, const struct end *from) {
    CHECK(event->param.conn.private_data_len == PRIVATE);
    CHECK(!memcmp(event->param.conn.private_data, from->data, PRIVATE));
    rdma_ack_cm_event(event);
}

static void take_request(void) {
    struct rdma_cm_event *event = expect(&server, RDMA_CM_EVENT_CONNECT_REQUEST);
    server.id = event->id;
    take_private_data(event, &client);
}

static void establish(int server_entries) {
    for (int i = 0; i < BUFFER; i++) {
        client.data[i] = i % 251;
        server.data[i] = ~(i % 241);
    }
    dial(PORT);
    take_request();
    equip(&server, server_entries);
    struct rdma_conn_param param = offering(server.data);
    CHECK(!rdma_accept(server.id, &param));
    status_of(&server, RDMA_CM_EVENT_ESTABLISHED);
    take_private_data(expect(&client, RDMA_CM_EVENT_ESTABLISHED), &server);
}

static void finish(const char *name) {
    status_of(&client, RDMA_CM_EVENT_DISCONNECTED);
    status_of(&server, RDMA_CM_EVENT_DISCONNECTED);
    release(&client);
    release(&server);
    printf("ok %s\n", name);
}

static void hang_up(const char *name) {
    CHECK(!rdma_disconnect(client.id));
    finish(name);
}

static struct ibv_sge part(const struct end *end, int start, int length) {
    return (struct ibv_sge){(uintptr_t)end->data + start, length, end->mr->lkey};
}

static int receive(int id, struct ibv_sge *list, int count) {
    struct ibv_recv_wr request = {.wr_id = id, .sg_list = list, .num_sge = count}, *bad;
    return ibv_post_recv(server.id->qp, &request, &bad);
}

/* The client posts. Writes and Reads go to the middle of the server's buffer. */
static int post(int id, enum ibv_wr_opcode opcode, int flags, struct ibv_sge *list, int count) {
    struct ibv_send_wr *bad,
        request = {
            .wr_id = id, .sg_list = list, .num_sge = count, .opcode = opcode, .send_flags = flags};
    request.wr.rdma.remote_addr = (uintptr_t)server.data + BUFFER / 2;
    request.wr.rdma.rkey = request.invalidate_rkey = server.mr->rkey;
    return ibv_post_send(client.id->qp, &request, &bad);
}

static struct ibv_wc completion(const struct end *end, uint64_t id, enum ibv_wc_status status) {
    struct ibv_wc wc;
    while (!ibv_poll_cq(end->cq, 1, &wc))
        usleep(500);
    if (wc.wr_id != id || wc.status != status)
        errx(1, "request %lu: %s, not %lu: %s", wc.wr_id, ibv_wc_status_str(wc.status), id,
             ibv_wc_status_str(status));
    return wc;
}

static enum ibv_event_type async_event(void) {
    struct ibv_async_event event;
    CHECK(!ibv_get_async_event(pd->context, &event));
    ibv_ack_async_event(&event);
    return event.event_type;
}

static void several_sges(void) {
    establish(2 * DEPTH);
    struct ibv_sge from[] = {part(&client, 90000, 1), part(&client, 7, 5000),
                             part(&client, 500000, 70000), part(&client, 20000, 999)};
    struct ibv_sge to[] = {part(&server, 300000, 4000), part(&server, 1, 2000),
                           part(&server, 100000, 80000)};
    static unsigned char whole[76000];
    for (int i = 0, at = 0; i < 4; at += from[i++].length)
        memcpy(whole + at, (void *)from[i].addr, from[i].length);
    CHECK(!receive(1, to, 3) && !post(2, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, from, 4));
    CHECK(!post(3, IBV_WR_SEND, IBV_SEND_SIGNALED, from, 4));
    CHECK(completion(&server, 1, IBV_WC_SUCCESS).byte_len == sizeof whole);
    CHECK(!memcmp(server.data + 300000, whole, 4000) &&
          !memcmp(server.data + 1, whole + 4000, 2000));
    CHECK(!memcmp(server.data + 100000, whole + 6000, 70000));
    CHECK(!memcmp(server.data + BUFFER / 2, whole, sizeof whole));
    CHECK(completion(&client, 2, IBV_WC_SUCCESS).opcode == IBV_WC_RDMA_WRITE);
    CHECK(completion(&client, 3, IBV_WC_SUCCESS).opcode == IBV_WC_SEND);
    struct ibv_sge sink = part(&client, 0, BUFFER / 2);
    CHECK(!post(4, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, &sink, 1));
    CHECK(completion(&client, 4, IBV_WC_SUCCESS).opcode == IBV_WC_RDMA_READ);
    CHECK(!memcmp(client.data, server.data + BUFFER / 2, BUFFER / 2));
    hang_up("private data and several SGEs");
}

/* Only the last Send of each round is signalled, and its completion must free the whole ring. */
static void full_rings(void) {
    establish(DEPTH);
    for (int round = 0; round < 3; round++) {
        struct ibv_sge from = part(&client, 0, 10), to = part(&server, 0, 10);
        for (int i = 0; i < DEPTH; i++)
            CHECK(!receive(i, &to, 1));
        for (int i = 0; i < DEPTH; i++)
            CHECK(!post(i, IBV_WR_SEND, i == DEPTH - 1 ? IBV_SEND_SIGNALED : 0, &from, i % 2));
        CHECK(receive(0, &to, 1) && post(0, IBV_WR_SEND, 0, &from, 1));
        completion(&client, DEPTH - 1, IBV_WC_SUCCESS);
        for (int i = 0; i < DEPTH; i++)
            CHECK(completion(&server, i, IBV_WC_SUCCESS).byte_len == (i % 2 ? 10 : 0));
    }
    hang_up("full SQ, RQ and CQ");
}

static void cq_overflow(void) {
    establish(2);
    for (int i = 0; i < 5; i++)
        CHECK(!receive(i, NULL, 0) && !post(i, IBV_WR_SEND, 0, NULL, 0));
    CHECK(async_event() == IBV_EVENT_CQ_ERR);
    for (int i = 0; i < 5; i++)
        completion(&server, i, IBV_WC_SUCCESS);
    hang_up("CQ overflow");
}

static void solicited(void) {
    establish(2 * DEPTH);
    CHECK(!ibv_req_notify_cq(server.cq, 1) && !receive(1, NULL, 0) && !receive(2, NULL, 0));
    CHECK(!post(1, IBV_WR_SEND, IBV_SEND_SIGNALED, NULL, 0));
    completion(&server, 1, IBV_WC_SUCCESS);
    completion(&client, 1, IBV_WC_SUCCESS);
    CHECK(!poll(&(struct pollfd){.fd = server.wakeups->fd, .events = POLLIN}, 1, 0));
    CHECK(!post(2, IBV_WR_SEND, IBV_SEND_SIGNALED | IBV_SEND_SOLICITED, NULL, 0));
    struct ibv_cq *cq;
    void *context;
    CHECK(!ibv_get_cq_event(server.wakeups, &cq, &context) && cq == server.cq);
    ibv_ack_cq_events(cq, 1);
    CHECK(completion(&client, 2, IBV_WC_SUCCESS).opcode == IBV_WC_SEND);
    hang_up("solicited event");
}

static void terminated(const char *name) {
    CHECK(async_event() == IBV_EVENT_QP_REQ_ERR);
    CHECK(async_event() == IBV_EVENT_QP_REQ_ERR);
    finish(name);
}

static void errors(void) {
    establish(2 * DEPTH);
    struct ibv_sge from = part(&client, 0, 100), to = part(&server, 0, 99);
    CHECK(!receive(1, &to, 1) && !receive(2, &to, 1) && !post(1, IBV_WR_SEND, 0, &from, 1));
    completion(&server, 1, IBV_WC_LOC_LEN_ERR);
    completion(&server, 2, IBV_WC_WR_FLUSH_ERR);
    terminated("short receive");

    establish(2 * DEPTH);
    from.lkey = 0;
    CHECK(!post(1, IBV_WR_RDMA_WRITE, 0, &from, 1));
    completion(&client, 1, IBV_WC_LOC_PROT_ERR);
    terminated("STag 0");

    establish(2 * DEPTH);
    struct ibv_mr *local = ibv_reg_mr(pd, client.data, 100, IBV_ACCESS_LOCAL_WRITE);
    CHECK(local);
    struct ibv_sge sink = {(uintptr_t)client.data, 100, local->lkey};
    CHECK(!post(1, IBV_WR_RDMA_READ, 0, &sink, 1));
    completion(&client, 1, IBV_WC_LOC_ACCESS_ERR);
    terminated("a Read's sink without remote write");
    CHECK(memcmp(client.data, server.data + BUFFER / 2, 100) && !ibv_dereg_mr(local));

    establish(2 * DEPTH);
    from = part(&client, 0, 100);
    CHECK(!receive(1, NULL, 0) && !post(1, IBV_WR_SEND_WITH_INV, 0, NULL, 0));
    completion(&server, 1, IBV_WC_SUCCESS);
    CHECK(!post(2, IBV_WR_RDMA_WRITE, 0, &from, 1));
    terminated("invalidated STag");
    CHECK(memcmp(server.data + BUFFER / 2, client.data, 100));
}

static void aborts(void) {
    struct ibv_qp_attr error = {.qp_state = IBV_QPS_ERR};
    for (int posted = 0; posted < 2; posted++) {
        establish(2 * DEPTH);
        CHECK(!receive(1, NULL, 0) && (!posted || !post(1, IBV_WR_RDMA_WRITE, 0, NULL, 0)));
        CHECK(!ibv_modify_qp(client.id->qp, &error, IBV_QP_STATE));
        CHECK(!ibv_modify_qp(client.id->qp, &error, IBV_QP_STATE));
        completion(&server, 1, IBV_WC_WR_FLUSH_ERR);
        CHECK(!ibv_modify_qp(server.id->qp, &error, IBV_QP_STATE));
        finish(posted ? "abort after a post" : "abort before any post");
    }
}

static void failed_connects(void) {
    dial(PORT + 1);
    CHECK(status_of(&client, RDMA_CM_EVENT_REJECTED) == -ECONNREFUSED);
    release(&client);
    puts("ok refused");

    dial(PORT);
    take_request();
    CHECK(!rdma_reject(server.id, NULL, 0) && !rdma_destroy_id(server.id));
    CHECK(status_of(&client, RDMA_CM_EVENT_CONNECT_ERROR) == -ENETRESET);
    release(&client);
    puts("ok rejected");

    dial(PORT);
    take_request();
    CHECK(status_of(&client, RDMA_CM_EVENT_UNREACHABLE) == -ETIMEDOUT);
    release(&client);
    equip(&server, 2);
    CHECK(rdma_accept(server.id, NULL) && errno == ECONNRESET);
    release(&server);
    puts("ok timed out, and accepted too late");
}

static void too_large(void) {
    struct ibv_cq *cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0);
    const struct ibv_qp_cap caps[] = {{1 << 20, 1, 1, 1, 0}, {1, 1, 1, 5, 0}};
    for (int i = 0; i < 2; i++) {
        struct ibv_qp_init_attr attr = {
            .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = caps[i]};
        CHECK(!ibv_create_qp(pd, &attr) && errno == EINVAL);
    }
    CHECK(!ibv_destroy_cq(cq));
    puts("ok too large a QP");
}

static void *register_a_page(void *page) {
    struct ibv_mr *mr = ibv_reg_mr(pd, page, 1, 0);
    CHECK(mr && !ibv_dereg_mr(mr));
    return NULL;
}

/* The scenario stalls the card at this mark, so the verbs pile up. */
static void full_verb_queues(void) {
    pthread_t threads[THREADS];
    CHECK(!system("mark verbs && wait-mark stalled"));
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, register_a_page, client.data));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    puts("ok full verb queues");
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && inet_pton(AF_INET, argv[1], &address.sin_addr) == 1);
    setlinebuf(stdout);
    address.sin_port = htons(PORT);
    client.events = rdma_create_event_channel();
    server.events = rdma_create_event_channel();
    CHECK(!rdma_create_id(server.events, &listener, NULL, RDMA_PS_TCP));
    CHECK(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1));
    pd = ibv_alloc_pd(listener->verbs);
    server.wakeups = ibv_create_comp_channel(listener->verbs);
    client.data = malloc(BUFFER);
    server.data = malloc(BUFFER);
    CHECK(pd && server.wakeups && client.data && server.data);

    several_sges();
    full_rings();
    cq_overflow();
    solicited();
    errors();
    aborts();
    failed_connects();
    too_large();
    full_verb_queues();
    puts("all cases passed");
    return 0;
}
