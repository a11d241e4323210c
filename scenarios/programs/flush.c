/*
 * flush ADDRESS QPS: posts requests on QPs that share one CQ, sets the mark "posted", and polls
 * only after every connection has ended. Checks that each request completes once, in order.
 */
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_QPS = 4, SENDS = 12, RECEIVES = 4 };
enum { SEND_QUEUE, RECEIVE_QUEUE };

static void require(int condition, const char *what) {
    if (!condition) {
        printf("failed: %s\n", what);
        exit(1);
    }
}

static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    require(!rdma_get_cm_event(channel, &event) && event->event == type, rdma_event_str(type));
    struct rdma_cm_id *id = event->id;
    rdma_ack_cm_event(event);
    return id;
}

static uint64_t name(int qp, int queue, int serial) {
    return 0x10000 | qp << 12 | queue << 8 | serial;
}

/* Empty Writes and Reads, which the peer takes without a buffer. Every other one is signalled. */
static void post(struct ibv_qp *qp, int index) {
    for (int serial = 0; serial < RECEIVES; serial++) {
        struct ibv_recv_wr receive = {.wr_id = name(index, RECEIVE_QUEUE, serial)}, *bad;
        require(!ibv_post_recv(qp, &receive, &bad), "posting a receive");
    }
    for (int serial = 0; serial < SENDS; serial++) {
        struct ibv_send_wr *bad,
            send = {
                .wr_id = name(index, SEND_QUEUE, serial),
                .opcode = serial % 5 == 3 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                .send_flags = serial % 2 ? IBV_SEND_SIGNALED : 0,
                .wr.rdma = {.remote_addr = serial, .rkey = 2},
            };
        require(!ibv_post_send(qp, &send, &bad), "posting a send");
    }
}

static void check(struct ibv_cq *cq, int qps) {
    int next[MAX_QPS][2] = {{0}}, done = 0, flushed = 0;
    struct ibv_wc wc;
    while (ibv_poll_cq(cq, 1, &wc) == 1) {
        int qp = wc.wr_id >> 12 & 15, queue = wc.wr_id >> 8 & 1, serial = wc.wr_id & 255;
        require(qp < qps && wc.wr_id == name(qp, queue, serial), "a completion of no request");
        int skipped = serial - next[qp][queue];
        int unsignalled = queue == SEND_QUEUE && next[qp][queue] % 2 == 0;
        require(skipped == 0 || (skipped == 1 && unsignalled), "a completion out of order");
        require(wc.status == IBV_WC_SUCCESS || wc.status == IBV_WC_WR_FLUSH_ERR, "an error status");
        next[qp][queue] = serial + 1;
        *(wc.status == IBV_WC_SUCCESS ? &done : &flushed) += 1;
    }
    for (int qp = 0; qp < qps; qp++)
        require(next[qp][SEND_QUEUE] == SENDS && next[qp][RECEIVE_QUEUE] == RECEIVES,
                "a lost request");
    printf("each request completed once, in order: %d done, %d flushed\n", done, flushed);
}

int main(int argc, char **argv) {
    int qps = argc == 3 ? atoi(argv[2]) : 0;
    require(qps >= 1 && qps <= MAX_QPS, "usage: flush ADDRESS QPS");
    struct rdma_addrinfo *server;
    require(!rdma_getaddrinfo(argv[1], "7174", NULL, &server), "the address");
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct ibv_cq *cq = NULL;
    for (int index = 0; index < qps; index++) {
        struct rdma_cm_id *id;
        require(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "an id");
        rdma_resolve_addr(id, NULL, server->ai_dst_addr, 5000);
        rdma_resolve_route(await(channel, RDMA_CM_EVENT_ADDR_RESOLVED), 5000);
        await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
        cq = cq ? cq : ibv_create_cq(id->verbs, 256, NULL, NULL, 0);
        struct ibv_qp_init_attr attributes = {
            .send_cq = cq,
            .recv_cq = cq,
            .qp_type = IBV_QPT_RC,
            .cap = {.max_send_wr = SENDS,
                    .max_recv_wr = RECEIVES,
                    .max_send_sge = 1,
                    .max_recv_sge = 1},
        };
        require(!rdma_create_qp(id, NULL, &attributes), "a QP");
        rdma_connect(id, &(struct rdma_conn_param){.initiator_depth = 4, .responder_resources = 1});
        post(await(channel, RDMA_CM_EVENT_ESTABLISHED)->qp, index);
    }
    require(!system("mark posted"), "the mark");
    for (int index = 0; index < qps; index++)
        rdma_disconnect(await(channel, RDMA_CM_EVENT_DISCONNECTED));
    check(cq, qps);
    return 0;
}
