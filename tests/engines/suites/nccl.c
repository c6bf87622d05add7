/* Stands in for NCCL, whose statically linked runtime needs a card.
 *
 * These are the documented calls that vLLM and PyTorch make for tensor parallelism. A communicator
 * takes no memory, and a collective moves no data, since no kernel has computed any. */
#include <string.h>

enum { SUCCESS = 0, VERSION = 23007, UNIQUE_ID_BYTES = 128 };
typedef struct { char bytes[UNIQUE_ID_BYTES]; } UniqueId;

static int create(void **communicator) {
    static char *last;
    *communicator = ++last;
    return SUCCESS;
}

int ncclCommInitRank(void **out) { return create(out); }
int ncclCommInitRankConfig(void **out) { return create(out); }
int ncclCommSplit(void *parent, int color, int key, void **out) { return create(out); }
int ncclGetVersion(int *version) { return *version = VERSION, SUCCESS; }
int ncclGetUniqueId(UniqueId *id) { return memset(id, 0, sizeof *id), SUCCESS; }
int ncclCommGetAsyncError(void *communicator, int *error) { return *error = SUCCESS; }
const char *ncclGetErrorString(void) { return "no error"; }

#define DOES_NOTHING(name) int nccl##name(void) { return SUCCESS; }
DOES_NOTHING(AllGather)
DOES_NOTHING(AllReduce)
DOES_NOTHING(Bcast)
DOES_NOTHING(Broadcast)
DOES_NOTHING(CommAbort)
DOES_NOTHING(CommDestroy)
DOES_NOTHING(CommFinalize)
DOES_NOTHING(CommResume)
DOES_NOTHING(CommSuspend)
DOES_NOTHING(CommWindowDeregister)
DOES_NOTHING(CommWindowRegister)
DOES_NOTHING(GroupEnd)
DOES_NOTHING(GroupStart)
DOES_NOTHING(Recv)
DOES_NOTHING(Reduce)
DOES_NOTHING(ReduceScatter)
DOES_NOTHING(Send)
