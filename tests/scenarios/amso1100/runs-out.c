/*
 * Meets each limit and each refusal of runs-out.toml, at ADDRESS and with a server at PEER.
 * With a third argument it only checks that the card has no address.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            errx(1, "line %d: %s (errno %d)", __LINE__, #condition, errno);                        \
    } while (0)

enum { PAGE = 4096, OWN_PORT = 9000, PEER_PORT = 7174 };

static struct rdma_event_channel *client_events, *server_events;
static struct ibv_context *device;
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static struct sockaddr_in address_of(const char *ip, int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    CHECK(inet_pton(AF_INET, ip, &address.sin_addr) == 1);
    return address;
}

static struct rdma_cm_id *expect(struct rdma_event_channel *events, enum rdma_cm_event_type type,
                                 int status) {
    struct rdma_cm_event *event;
    CHECK(!rdma_get_cm_event(events, &event));
    if (event->event != type || event->status != status)
        errx(1, "%s (%d), not %s (%d)", rdma_event_str(event->event), event->status,
             rdma_event_str(type), status);
    struct rdma_cm_id *id = event->id;
    rdma_ack_cm_event(event);
    return id;
}

static int make_qp(struct rdma_cm_id *id, int depth) {
    struct ibv_qp_init_attr attr = {
        .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {depth, depth, 1, 1, 0}};
    return rdma_create_qp(id, pd, &attr);
}

static void release(struct rdma_cm_id *id) {
    rdma_destroy_qp(id);
    CHECK(!rdma_destroy_id(id));
}

static struct rdma_cm_id *dial(struct sockaddr_in to) {
    struct rdma_cm_id *id;
    CHECK(!rdma_create_id(client_events, &id, NULL, RDMA_PS_TCP));
    CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, 2000));
    expect(client_events, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
    CHECK(!rdma_resolve_route(id, 2000));
    expect(client_events, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
    CHECK(make_qp(id, 21) && errno == EINVAL);
    CHECK(!make_qp(id, 20) && !rdma_connect(id, NULL));
    return id;
}

static int listen_at(struct sockaddr_in address) {
    struct rdma_cm_id *id;
    CHECK(!rdma_create_id(server_events, &id, NULL, RDMA_PS_TCP));
    CHECK(!rdma_bind_addr(id, (struct sockaddr *)&address));
    int error = rdma_listen(id, 1) ? errno : 0;
    CHECK(!error || !rdma_destroy_id(id));
    return error;
}

static void queues_and_regions(void) {
    struct ibv_device_attr limits;
    CHECK(!ibv_query_device(device, &limits));
    CHECK(limits.max_qp == 5 && limits.max_qp_rd_atom == 6 && limits.max_qp_init_rd_atom == 6);

    CHECK(!ibv_create_cq(device, 31, NULL, NULL, 0) && errno == EINVAL);
    CHECK(!ibv_create_cq(device, 30, NULL, NULL, 0) && errno == ENOMEM);
    for (int i = 0; i < 4; i++)
        CHECK((cq = ibv_create_cq(device, 30, NULL, NULL, 0)));
    CHECK(!ibv_create_cq(device, 1, NULL, NULL, 0) && errno == ENOMEM);

    static _Alignas(PAGE) char memory[9 * PAGE];
    int access = IBV_ACCESS_LOCAL_WRITE;
    CHECK(!ibv_reg_mr(pd, memory, 1, access) && errno == ENOMEM);
    CHECK(!ibv_reg_mr(pd, memory, sizeof memory, access) && errno == ENOMEM);
    CHECK(ibv_reg_mr(pd, memory, 1, access) && ibv_reg_mr(pd, memory, 1, access));
    CHECK(!ibv_reg_mr(pd, memory, 1, access) && errno == ENOMEM);
}

static void cannot_accept(struct sockaddr_in own) {
    struct rdma_cm_id *client = dial(own);
    struct rdma_cm_id *server = expect(server_events, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
    CHECK(!make_qp(server, 1) && rdma_accept(server, NULL) && errno == ENOMEM);
    expect(client_events, RDMA_CM_EVENT_CONNECT_ERROR, -ENETRESET);
    release(server);
    release(client);
}

static void cannot_connect(struct sockaddr_in peer, int status) {
    struct rdma_cm_id *id = dial(peer);
    expect(client_events, RDMA_CM_EVENT_CONNECT_ERROR, status);
    release(id);
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    struct sockaddr_in own = address_of(argv[1], OWN_PORT), peer = address_of(argv[2], PEER_PORT);
    client_events = rdma_create_event_channel();
    server_events = rdma_create_event_channel();
    device = rdma_get_devices(NULL)[0];
    pd = ibv_alloc_pd(device);
    if (argc > 3) {
        cq = ibv_create_cq(device, 1, NULL, NULL, 0);
        cannot_connect(peer, -ENETUNREACH);
        puts("ok no address");
        return 0;
    }
    queues_and_regions();

    CHECK(listen_at(own) == EADDRINUSE && !listen_at(own));
    CHECK(listen_at(address_of(argv[1], OWN_PORT + 1)) == ENOMEM);

    cannot_connect(peer, -ENETUNREACH);
    cannot_accept(own);
    dial(peer);
    expect(client_events, RDMA_CM_EVENT_ESTABLISHED, 0);
    cannot_accept(own);
    dial(peer);
    expect(client_events, RDMA_CM_EVENT_ESTABLISHED, 0);
    cannot_connect(peer, -EIO);
    /* librdmacm has one of its own. */
    CHECK(ibv_alloc_pd(device) && !ibv_alloc_pd(device) && errno == ENOMEM);
    puts("all cases passed");
    return 0;
}
