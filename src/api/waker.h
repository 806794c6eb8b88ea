/* How an owner hears that there is something to take. */
#pragma once

/* It is called on the engine's thread or on a worker, so it must do no more than signal. */
struct waker {
    void (*wake)(void *context);
    void *context;
};
