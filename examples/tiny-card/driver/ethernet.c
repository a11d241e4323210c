// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/* The network interface. The RDMA core needs one for its addresses, its routes and ARP. */
#include "tiny.h"
#include <linux/etherdevice.h>

enum { MAX_MTU = 9600 };

static netdev_tx_t transmit(struct sk_buff *frame, struct net_device *net) {
    struct tiny *tiny = netdev_priv(net);
    struct header header = {};

    spin_lock_bh(&tiny->lock);
    if (frame->len <= SLOT - sizeof header)
        tiny_send(tiny, OP_FRAME, &header, sizeof header, frame->data, frame->len);
    spin_unlock_bh(&tiny->lock);
    dev_consume_skb_any(frame);
    return NETDEV_TX_OK;
}

void tiny_take_frame(struct tiny *tiny, const void *frame, size_t size) {
    struct sk_buff *buffer;

    if (size < ETH_HLEN || !netif_running(tiny->net))
        return;
    buffer = netdev_alloc_skb_ip_align(tiny->net, size);
    if (!buffer)
        return;
    skb_put_data(buffer, frame, size);
    buffer->protocol = eth_type_trans(buffer, tiny->net);
    netif_rx(buffer);
}

struct net_device *tiny_make_net(void) {
    static const struct net_device_ops operations = {.ndo_start_xmit = transmit};
    struct net_device *net = alloc_etherdev(sizeof(struct tiny));

    if (net) {
        net->netdev_ops = &operations;
        net->max_mtu = MAX_MTU;
    }
    return net;
}
