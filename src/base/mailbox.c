/* A list of errands under a lock. */
#include "base/mailbox.h"

#include <string.h>

void mailbox_post(struct mailbox *mailbox, struct errand errand)
{
    pthread_mutex_lock(&mailbox->lock);
    array_push(&mailbox->errands, errand);
    pthread_mutex_unlock(&mailbox->lock);
}

bool mailbox_run(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    struct errand *errands = mailbox->errands.items;
    const size_t count = mailbox->errands.count;
    memset(&mailbox->errands, 0, sizeof mailbox->errands);
    pthread_mutex_unlock(&mailbox->lock);

    for (size_t i = 0; i < count; i++)
        errands[i].run(errands[i].context);
    free(errands);
    return count > 0;
}
