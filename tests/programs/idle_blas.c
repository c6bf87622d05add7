/* The cuBLAS calls of PyTorch's matrix product, doing nothing. Real cuBLAS needs a card. */
static char handle;

int cublasCreate_v2(void **out) { return *out = &handle, 0; }
int cublasLtCreate(void **out) { return *out = &handle, 0; }
int cublasDestroy_v2(void) { return 0; }
int cublasSetStream_v2(void) { return 0; }
int cublasSetWorkspace_v2(void) { return 0; }
int cublasSetMathMode(void) { return 0; }
int cublasSgemm_v2(void) { return 0; }
int cublasGemmEx(void) { return 0; }
