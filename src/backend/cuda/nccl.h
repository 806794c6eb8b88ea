/* What we use of NCCL 2's binary interface. Its own header is not part of the CUDA toolkit. */
#pragma once

#include <stddef.h>

struct nccl_id {
    char bytes[128];
};

struct nccl_group;

enum {
    NCCL_SUM = 0,
    NCCL_UINT32 = 3,
};

/* Each returns 0 for success. A stream is a CUstream. */
int ncclGetUniqueId(struct nccl_id *id);
int ncclCommInitRank(struct nccl_group **group, int members, struct nccl_id id, int member);
int ncclCommAbort(struct nccl_group *group);
int ncclCommGetAsyncError(struct nccl_group *group, int *result);
int ncclAllGather(const void *own, void *all, size_t count, int type, struct nccl_group *group,
                  void *stream);
int ncclAllReduce(const void *own, void *result, size_t count, int type, int operation,
                  struct nccl_group *group, void *stream);
int ncclSend(const void *items, size_t count, int type, int member, struct nccl_group *group,
             void *stream);
int ncclRecv(void *items, size_t count, int type, int member, struct nccl_group *group,
             void *stream);
const char *ncclGetErrorString(int result);
