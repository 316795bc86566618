/* Walks split virtqueues. The guest may rewrite them at any moment, so each field is read once. */
#include "host/vsock/virtq.h"

#include <endian.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

_Static_assert(BYTE_ORDER == LITTLE_ENDIAN, "virtio's little-endian fields are used as they are");

static int broken(const struct virtq *queue, const char *why, struct error *err) {
    return error_set(err, EPROTO, "%s ring: %s", queue->name, why);
}

static void *locate(const struct virtq *queue, uint64_t address, size_t len, size_t alignment) {
    void *start = ram_at_vmm(queue->ram, address, len);
    return (uintptr_t)start % alignment == 0 ? start : NULL;
}

int virtq_locate(struct virtq *queue, struct error *err) {
    size_t size = queue->size;
    if (size == 0 || size > VIRTQ_MAX_SIZE || !powerof2(size)) return broken(queue, "bad size", err);

    size_t event_len = sizeof(uint16_t);
    size_t avail_len = sizeof(struct vring_avail) + size * sizeof(uint16_t) + event_len;
    size_t used_len = sizeof(struct vring_used) + size * sizeof(struct vring_used_elem) + event_len;
    queue->desc = locate(queue, queue->desc_address, size * sizeof(struct vring_desc), VRING_DESC_ALIGN_SIZE);
    queue->avail = locate(queue, queue->avail_address, avail_len, VRING_AVAIL_ALIGN_SIZE);
    queue->used = locate(queue, queue->used_address, used_len, VRING_USED_ALIGN_SIZE);
    if (!queue->desc || !queue->avail || !queue->used) return broken(queue, "misaligned or outside RAM", err);
    queue->kick_at = (volatile uint16_t *)&queue->used->ring[size];
    return 0;
}

static uint16_t count_offered(const struct virtq *queue) {
    uint16_t end = queue->avail->idx;
    atomic_thread_fence(memory_order_acquire);
    return end - queue->next;
}

static void ask_for_kick(struct virtq *queue) {
    if (queue->event_idx)
        *queue->kick_at = queue->next;
    else
        queue->used->flags = 0;
    /* Either the guest sees the request, or our next look sees its buffer. */
    atomic_thread_fence(memory_order_seq_cst);
}

int virtq_offered(struct virtq *queue, struct error *err) {
    uint16_t count = count_offered(queue);
    if (count == 0) {
        ask_for_kick(queue);
        count = count_offered(queue);
    }
    if (count > queue->size) return broken(queue, "more buffers offered than it holds", err);
    /* With event indexes, a request for a kick lapses by itself. */
    if (count > 0 && !queue->event_idx) queue->used->flags = VRING_USED_F_NO_NOTIFY;
    return count;
}

/* One descriptor makes several pieces where it crosses from one region into the next. */
static int add_pieces(const struct virtq *queue, struct vring_desc desc, struct chain *chain,
                      struct error *err) {
    for (size_t done = 0, len; done < desc.len; done += len) {
        len = desc.len - done;
        void *start = ram_at_guest(queue->ram, desc.addr + done, &len);
        if (!start) return broken(queue, "a buffer lies outside RAM", err);
        if (chain->count == CHAIN_MAX_PIECES) return broken(queue, "a buffer has too many pieces", err);
        chain->pieces[chain->count++] = (struct iovec){start, len};
    }
    chain->len += desc.len;
    return 0;
}

int virtq_peek(const struct virtq *queue, int ahead, struct chain *chain, struct error *err) {
    uint16_t index = queue->avail->ring[(queue->next + ahead) & (queue->size - 1)];
    chain->head = index;
    chain->count = 0;
    chain->len = 0;

    for (int walked = 0; walked < CHAIN_MAX_PIECES; walked++) {
        if (index >= queue->size) return broken(queue, "a descriptor index is out of range", err);
        struct vring_desc desc = queue->desc[index];
        if (desc.flags & VRING_DESC_F_INDIRECT) return broken(queue, "a descriptor is indirect", err);
        if ((bool)(desc.flags & VRING_DESC_F_WRITE) != queue->device_writes)
            return broken(queue, "a descriptor has the wrong direction", err);
        if (add_pieces(queue, desc, chain, err) < 0) return -1;
        if (!(desc.flags & VRING_DESC_F_NEXT)) return 0;
        index = desc.next;
    }
    return broken(queue, "a descriptor chain loops or is too long", err);
}

void virtq_complete(struct virtq *queue, const struct chain *chain, size_t written) {
    volatile struct vring_used_elem *entry = &queue->used->ring[queue->next++ & (queue->size - 1)];
    entry->id = chain->head;
    entry->len = (uint32_t)written;
}

static bool wants_interrupt(const struct virtq *queue) {
    if (!queue->event_idx) return !(queue->avail->flags & VRING_AVAIL_F_NO_INTERRUPT);
    return vring_need_event(queue->avail->ring[queue->size], queue->next, queue->published);
}

void virtq_publish(struct virtq *queue) {
    if (queue->published == queue->next) return;
    atomic_thread_fence(memory_order_release);
    queue->used->idx = queue->next;
    /* Either we see the guest's request, or its next look sees our buffers. */
    atomic_thread_fence(memory_order_seq_cst);
    if (wants_interrupt(queue)) virtq_interrupt(queue);
    queue->published = queue->next;
}

void virtq_interrupt(const struct virtq *queue) {
    /* A sound eventfd refuses only when it is signalled already. */
    if (queue->call_fd >= 0) (void)eventfd_write(queue->call_fd, 1);
}
