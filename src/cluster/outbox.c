/* A mailbox of messages, and the thread that empties it. */
#include "cluster/outbox.h"

#include <semaphore.h>

#include "base/mailbox.h"
#include "base/thread.h"
#include "cluster/link.h"

struct outbox {
    int link;
    pthread_t thread;
    struct mailbox mailbox;
    sem_t posted;
    _Atomic bool is_closing;
};

struct message {
    int link;
    struct buffer bytes;
};

static void *run(void *context)
{
    struct outbox *outbox = context;
    for (bool is_last = false; !is_last; mailbox_run(&outbox->mailbox)) {
        sem_wait(&outbox->posted);
        is_last = outbox->is_closing;
    }
    return NULL;
}

struct outbox *outbox_create(int link, struct error *error)
{
    struct outbox *outbox = memory_alloc(1, sizeof *outbox);
    *outbox = (struct outbox){link, .mailbox = EMPTY_MAILBOX};
    sem_init(&outbox->posted, 0, 0);
    if (thread_start(&outbox->thread, run, outbox, error))
        return outbox;
    free(outbox);
    return NULL;
}

void outbox_free(struct outbox *outbox)
{
    outbox->is_closing = true;
    sem_post(&outbox->posted);
    pthread_join(outbox->thread, NULL);
    sem_destroy(&outbox->posted);
    free(outbox);
}

static void send_message(void *context)
{
    struct message *message = context;
    link_send(message->link, buffer_str(&message->bytes));
    buffer_free(&message->bytes);
    free(message);
}

void outbox_send(struct outbox *outbox, struct str message)
{
    struct message *copy = memory_alloc(1, sizeof *copy);
    copy->link = outbox->link;
    buffer_append(&copy->bytes, message);
    mailbox_post(&outbox->mailbox, (struct errand){send_message, copy});
    sem_post(&outbox->posted);
}
