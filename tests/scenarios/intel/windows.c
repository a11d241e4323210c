// Connects to itself. One end writes through a window, and reads into several pieces if the card
// can.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            printf("line %d: not %s\n", __LINE__, #condition);                                     \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static struct rdma_event_channel *channel;
static struct ibv_pd *pd;
static char memory[64] = "through a window";

static struct rdma_cm_id *await(enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    CHECK(!rdma_get_cm_event(channel, &event) && event->event == type);
    struct rdma_cm_id *id = event->id;
    rdma_ack_cm_event(event);
    return id;
}

static void make_qp(struct rdma_cm_id *id) {
    struct ibv_qp_init_attr attributes = {.cap = {4, 4, 3, 1, 0}, .qp_type = IBV_QPT_RC};
    CHECK(!rdma_create_qp(id, pd, &attributes));
}

static enum ibv_wc_status complete(struct rdma_cm_id *id) {
    struct ibv_wc completion;
    while (!ibv_poll_cq(id->send_cq, 1, &completion)) {
    }
    return completion.status;
}

static enum ibv_wc_status post(struct rdma_cm_id *id, struct ibv_send_wr request) {
    struct ibv_send_wr *bad;
    request.send_flags = IBV_SEND_SIGNALED;
    CHECK(!ibv_post_send(id->qp, &request, &bad));
    return complete(id);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    struct sockaddr_in address = {AF_INET, htons(7000), {inet_addr(arguments[1])}, {0}};
    struct rdma_conn_param reads = {.responder_resources = 4, .initiator_depth = 4};
    struct rdma_cm_id *listener, *client;
    channel = rdma_create_event_channel();
    CHECK(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
    CHECK(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1));
    CHECK(!rdma_create_id(channel, &client, NULL, RDMA_PS_TCP));
    CHECK(!rdma_resolve_addr(client, NULL, (struct sockaddr *)&address, 2000));
    CHECK(!rdma_resolve_route(await(RDMA_CM_EVENT_ADDR_RESOLVED), 2000));
    pd = ibv_alloc_pd(await(RDMA_CM_EVENT_ROUTE_RESOLVED)->verbs);
    make_qp(client);
    CHECK(!rdma_connect(client, &reads));
    struct rdma_cm_id *server = await(RDMA_CM_EVENT_CONNECT_REQUEST);
    make_qp(server);
    CHECK(!rdma_accept(server, &reads));
    await(RDMA_CM_EVENT_ESTABLISHED);
    await(RDMA_CM_EVENT_ESTABLISHED);

    static char target[64];
    int remote = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    struct ibv_mr *own = ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | remote);
    struct ibv_mr *region =
        ibv_reg_mr(pd, target, sizeof target, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    struct ibv_sge text = {(uintptr_t)memory, 17, own->lkey};
    struct ibv_mw_bind_info part = {region, (uintptr_t)target + 8, 17, remote};
    struct ibv_send_wr write = {.opcode = IBV_WR_RDMA_WRITE, .sg_list = &text, .num_sge = 1};

    struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
    struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED, .bind_info = part};
    CHECK(window && !ibv_bind_mw(server->qp, window, &bind) && !complete(server));
    write.wr.rdma.remote_addr = part.addr;
    write.wr.rdma.rkey = window->rkey;
    CHECK(!post(client, write));
    printf("written: %s\n", target + 8);

    struct ibv_device_attr device;
    CHECK(!ibv_query_device(client->verbs, &device));
    if (device.max_sge_rd > 1) {
        struct ibv_sge pieces[] = {{(uintptr_t)memory + 48, 7, own->lkey},
                                   {(uintptr_t)memory + 32, 10, own->lkey}};
        struct ibv_send_wr read = write;
        read.opcode = IBV_WR_RDMA_READ;
        read.sg_list = pieces;
        read.num_sge = 2;
        CHECK(!post(client, read));
        printf("read: %s,%s\n", memory + 48, memory + 32);
    }

    // Debian's provider declines windows of type 2 without asking the card.
    CHECK(!ibv_dealloc_mw(window));
    memset(target, 0, sizeof target);
    post(client, write);
    await(RDMA_CM_EVENT_DISCONNECTED);
    printf("freed: %zu bytes\n", strlen(target + 8));
    return 0;
}
