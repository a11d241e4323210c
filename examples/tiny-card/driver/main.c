// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/* The PCI function, its commands and its events. */
#include "tiny.h"
#include <linux/etherdevice.h>
#include <linux/module.h>

enum { MEMORY_SIZE = (1 + EVENT_SLOTS) * SLOT, PATIENCE_SECONDS = 60 };

int tiny_error(enum result result) {
    static const int errors[] = {
        [R_INVALID] = -EINVAL,      [R_NO_ROOM] = -ENOMEM,   [R_REFUSED] = -ECONNREFUSED,
        [R_TIMED_OUT] = -ETIMEDOUT, [R_RESET] = -ECONNRESET, [R_REJECTED] = -ECONNREFUSED,
    };
    if (result == R_OK)
        return 0;
    return result < ARRAY_SIZE(errors) && errors[result] ? errors[result] : -EIO;
}

void tiny_send(struct tiny *tiny, enum opcode opcode, const void *command, size_t size,
               const void *data, size_t data_size) {
    struct header *header = tiny->memory;

    if (!tiny->is_alive)
        return;
    memcpy(tiny->memory, command, size);
    if (data_size)
        memcpy((u8 *)tiny->memory + size, data, data_size);
    header->opcode = opcode;
    header->length = cpu_to_le16(size + data_size);
    iowrite32(1, tiny->registers + DOORBELL);
    /* The card has copied the command when any read returns. */
    ioread32(tiny->registers + WRITTEN);
}

/* Stops a card that does not answer, and lets go of all who wait for it. */
static void give_up(struct tiny *tiny) {
    if (!tiny->is_alive)
        return;
    dev_err(&tiny->pci->dev, "the card does not answer\n");
    tiny->is_alive = false;
    iowrite32(0, tiny->registers + RUN);
    tiny_end_connections(tiny);
    wake_up_all(&tiny->changed);
}

int tiny_call(struct tiny *tiny, enum opcode opcode, void *command, size_t size, const void *data,
              size_t data_size) {
    struct header *header = command;
    int error = -EIO;

    mutex_lock(&tiny->calling);
    spin_lock_bh(&tiny->lock);
    tiny->tag = tiny->tag % U16_MAX + 1;
    tiny->has_reply = false;
    *header = (struct header){.tag = cpu_to_le32(tiny->tag)};
    tiny_send(tiny, opcode, command, size, data, data_size);
    spin_unlock_bh(&tiny->lock);

    wait_event_timeout(tiny->changed, tiny->has_reply || !tiny->is_alive, PATIENCE_SECONDS * HZ);

    spin_lock_bh(&tiny->lock);
    if (tiny->has_reply) {
        memcpy(command, tiny->reply, min(size, sizeof tiny->reply));
        error = tiny_error(header->result);
    } else {
        give_up(tiny);
    }
    spin_unlock_bh(&tiny->lock);
    mutex_unlock(&tiny->calling);
    return error;
}

int tiny_call_on(struct tiny *tiny, enum opcode opcode, u32 number) {
    struct numbers command = {.first = cpu_to_le32(number)};

    return tiny_call(tiny, opcode, &command, sizeof command, NULL, 0);
}

static void take_event(struct tiny *tiny, void *event) {
    const struct header *header = event;
    const struct numbers *numbers = event;
    size_t length = clamp_t(size_t, le16_to_cpu(header->length), sizeof *header, SLOT);
    size_t data_size = length > sizeof(struct connection) ? length - sizeof(struct connection) : 0;

    switch (header->opcode) {
    case OP_FRAME:
        tiny_take_frame(tiny, header + 1, length - sizeof *header);
        break;
    case OP_COMPLETION:
        tiny_take_completion(tiny, event);
        break;
    case OP_REQUEST:
        tiny_take_request(tiny, event, data_size);
        break;
    case OP_CONNECTED:
    case OP_CLOSED:
        tiny_take_result(tiny, event, data_size);
        break;
    case OP_QP_ERROR:
        tiny_take_qp_error(tiny, le32_to_cpu(numbers->first));
        break;
    case OP_LINK:
        if (numbers->first)
            netif_carrier_on(tiny->net);
        else
            netif_carrier_off(tiny->net);
        break;
    default:
        /* A reply. Nobody waits for one without a tag. */
        if (le32_to_cpu(header->tag) == tiny->tag) {
            memcpy(tiny->reply, event, min(length, sizeof tiny->reply));
            tiny->has_reply = true;
            wake_up_all(&tiny->changed);
        }
    }
}

/* Runs after each interrupt, and once a second to see whether the card is still there. */
static void serve(struct work_struct *work) {
    struct tiny *tiny = container_of(work, struct tiny, serving.work);
    u32 written;

    spin_lock_bh(&tiny->lock);
    written = ioread32(tiny->registers + WRITTEN);
    if (written >= EVENT_SLOTS)
        give_up(tiny);
    if (tiny->is_alive && tiny->taken != written) {
        for (; tiny->taken != written; tiny->taken = (tiny->taken + 1) % EVENT_SLOTS)
            take_event(tiny, (u8 *)tiny->memory + (1 + tiny->taken) * SLOT);
        iowrite32(tiny->taken, tiny->registers + TAKEN);
    }
    if (tiny->is_alive)
        queue_delayed_work(system_highpri_wq, &tiny->serving, HZ);
    spin_unlock_bh(&tiny->lock);
}

static irqreturn_t interrupt(int irq, void *data) {
    struct tiny *tiny = data;

    mod_delayed_work(system_highpri_wq, &tiny->serving, 0);
    return IRQ_HANDLED;
}

static void stop(struct tiny *tiny) {
    if (!tiny->is_started)
        return;
    tiny->is_started = false;
    /* The card must still work here: all users now give back what they have. */
    tiny_remove_rdma(tiny);
    spin_lock_bh(&tiny->lock);
    tiny->is_alive = false;
    iowrite32(0, tiny->registers + RUN);
    spin_unlock_bh(&tiny->lock);
    free_irq(pci_irq_vector(tiny->pci, 0), tiny);
    cancel_delayed_work_sync(&tiny->serving);
}

static int start(struct tiny *tiny) {
    struct address address = {};
    int error = request_irq(pci_irq_vector(tiny->pci, 0), interrupt, 0, KBUILD_MODNAME, tiny);

    if (error)
        return error;
    tiny->is_started = true;
    spin_lock_bh(&tiny->lock);
    iowrite32(lower_32_bits(tiny->memory_on_bus), tiny->registers + MEMORY_LOW);
    iowrite32(upper_32_bits(tiny->memory_on_bus), tiny->registers + MEMORY_HIGH);
    iowrite32(1, tiny->registers + RUN);
    tiny->taken = 0;
    tiny->is_alive = true;
    queue_delayed_work(system_highpri_wq, &tiny->serving, HZ);
    spin_unlock_bh(&tiny->lock);

    error = tiny_call(tiny, OP_GET_ADDRESS, &address, sizeof address, NULL, 0);
    if (!error && tiny->net->reg_state == NETREG_UNINITIALIZED) {
        eth_hw_addr_set(tiny->net, address.mac);
        dev_info(&tiny->pci->dev, "its address is %pM\n", address.mac);
        error = register_netdev(tiny->net);
    }
    if (!error)
        error = tiny_add_rdma(tiny);
    if (error)
        stop(tiny);
    return error;
}

static void remove(struct pci_dev *pci) {
    struct tiny *tiny = pci_get_drvdata(pci);

    stop(tiny);
    if (tiny->net->reg_state == NETREG_REGISTERED)
        unregister_netdev(tiny->net);
    pci_free_irq_vectors(pci);
    ida_destroy(&tiny->stags);
    free_netdev(tiny->net);
}

static int probe(struct pci_dev *pci, const struct pci_device_id *id) {
    struct net_device *net;
    struct tiny *tiny;
    int error = pcim_enable_device(pci);

    if (error)
        return error;
    net = tiny_make_net();
    if (!net)
        return -ENOMEM;
    SET_NETDEV_DEV(net, &pci->dev);
    tiny = netdev_priv(net);
    tiny->pci = pci;
    tiny->net = net;
    spin_lock_init(&tiny->lock);
    mutex_init(&tiny->calling);
    init_waitqueue_head(&tiny->changed);
    xa_init_flags(&tiny->qps, XA_FLAGS_ALLOC1 | XA_FLAGS_LOCK_BH);
    xa_init_flags(&tiny->listeners, XA_FLAGS_ALLOC1 | XA_FLAGS_LOCK_BH);
    ida_init(&tiny->stags);
    INIT_DELAYED_WORK(&tiny->serving, serve);
    pci_set_drvdata(pci, tiny);

    pci_set_master(pci);
    dma_set_mask_and_coherent(&pci->dev, DMA_BIT_MASK(64));
    tiny->registers = pcim_iomap(pci, 0, 0);
    tiny->memory = dmam_alloc_coherent(&pci->dev, MEMORY_SIZE, &tiny->memory_on_bus, GFP_KERNEL);
    error =
        tiny->registers && tiny->memory ? pci_alloc_irq_vectors(pci, 1, 1, PCI_IRQ_MSI) : -ENOMEM;
    if (error > 0)
        error = start(tiny);
    if (error)
        remove(pci);
    return error;
}

static void reset_prepare(struct pci_dev *pci) { stop(pci_get_drvdata(pci)); }

static void reset_done(struct pci_dev *pci) {
    if (start(pci_get_drvdata(pci)))
        dev_err(&pci->dev, "the card does not start after its reset\n");
}

static const struct pci_error_handlers resets = {.reset_prepare = reset_prepare,
                                                 .reset_done = reset_done};
static const struct pci_device_id ids[] = {{PCI_DEVICE(0x1234, 0x71e1)}, {}};

static struct pci_driver tiny_driver = {
    .name = KBUILD_MODNAME,
    .id_table = ids,
    .probe = probe,
    .remove = remove,
    .err_handler = &resets,
};

module_pci_driver(tiny_driver);
MODULE_DEVICE_TABLE(pci, ids);
MODULE_DESCRIPTION("The driver of rnicsim's example card");
MODULE_LICENSE("Dual BSD/GPL");
