/* Writes with immediate data, long gather lists, inline data and a CQ that is resized, over a
 * loopback connection. */
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

enum { ELEMENTS = 13, INLINE = 101 };

static struct ibv_qp_init_attr attributes = {
    .cap = {.max_send_wr = 8,
            .max_recv_wr = 8,
            .max_send_sge = ELEMENTS,
            .max_recv_sge = 1,
            .max_inline_data = INLINE},
    .qp_type = IBV_QPT_RC,
    .sq_sig_all = 1,
};
static struct rdma_cm_id *client, *server;
static struct ibv_mr *from, *to;
static unsigned char source[4096], target[4096];

static struct rdma_cm_id *endpoint(const char *address, int flags) {
    struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP}, *found;
    struct ibv_qp_init_attr own = attributes;
    struct rdma_cm_id *id;
    CHECK(rdma_getaddrinfo(address, "7100", &hints, &found) == 0 &&
          rdma_create_ep(&id, found, NULL, &own) == 0);
    return id;
}

static void *accept_one(void *listener) {
    CHECK(rdma_get_request(listener, &server) == 0 && rdma_accept(server, NULL) == 0);
    return NULL;
}

/* Writes `count` pieces of `length` bytes, which are not next to each other in the source. */
static void write_with_immediate(int count, unsigned length, unsigned flags) {
    struct ibv_sge pieces[ELEMENTS];
    for (int index = 0; index < count; index++)
        pieces[index] = (struct ibv_sge){(uintptr_t)(source + 200 * index), length, from->lkey};
    struct ibv_send_wr *bad,
        request = {.sg_list = pieces, .num_sge = count, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM};
    request.send_flags = flags;
    request.imm_data = htonl(0xabc00000 + length);
    request.wr.rdma.remote_addr = (uintptr_t)target;
    request.wr.rdma.rkey = to->rkey;
    memset(target, 0, sizeof target);
    struct ibv_wc sent, received;
    CHECK(rdma_post_recvv(server, NULL, NULL, 0) == 0 &&
          ibv_post_send(client->qp, &request, &bad) == 0);
    CHECK(rdma_get_send_comp(client, &sent) == 1 && sent.status == IBV_WC_SUCCESS);
    CHECK(rdma_get_recv_comp(server, &received) == 1 && received.status == IBV_WC_SUCCESS);
    CHECK(received.opcode == IBV_WC_RECV_RDMA_WITH_IMM && received.imm_data == request.imm_data);
    CHECK(received.byte_len == count * length && target[count * length] == 0);
    for (int index = 0; index < count; index++)
        CHECK(memcmp(target + index * length, source + 200 * index, length) == 0);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    struct rdma_cm_id *listener = endpoint(arguments[1], RAI_PASSIVE);
    pthread_t thread;
    CHECK(rdma_listen(listener, 1) == 0 &&
          pthread_create(&thread, NULL, accept_one, listener) == 0);
    client = endpoint(arguments[1], 0);
    CHECK(rdma_connect(client, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK((from = rdma_reg_msgs(client, source, sizeof source)) &&
          (to = rdma_reg_write(server, target, sizeof target)));
    for (size_t index = 0; index < sizeof source; index++)
        source[index] = 1 + index % 251;

    for (int pieces = 0; pieces < ELEMENTS; pieces++)
        write_with_immediate(pieces, 100, 0);
    CHECK(ibv_resize_cq(server->recv_cq, 37) == 0);
    for (unsigned length = 1; length <= INLINE; length++)
        write_with_immediate(1, length, IBV_SEND_INLINE);
    CHECK(rdma_disconnect(client) == 0);
    puts("immediate data have arrived");
}
