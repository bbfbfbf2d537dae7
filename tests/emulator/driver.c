/* Stands in for libcuda.so.1 beside the emulator. NVIDIA's own header checks each prototype. */
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

/* The tests read and set these. */
int live_allocations, pushed_contexts, waits, major = 9;
CUstream last_stream;

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult status, const char** text) {
  return *text = "invalid device ordinal", CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice* device, int number) {
  return *device = number, number < 2 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? major : 0, 0;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return *context = (CUcontext)&pushed_contexts, CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) { return ++pushed_contexts, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) { return --pushed_contexts, CUDA_SUCCESS; }

CUresult cuMemAllocAsync(CUdeviceptr* memory, size_t bytes, CUstream stream) {
  *memory = (CUdeviceptr)memset(malloc(bytes), 0xff, bytes);
  return ++live_allocations, last_stream = stream, CUDA_SUCCESS;
}
CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream stream) {
  return free((void*)memory), --live_allocations, CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return memset((void*)to, value, bytes), CUDA_SUCCESS;
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return memcpy((void*)to, (void*)from, bytes), CUDA_SUCCESS;
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return memcpy(to, (void*)from, bytes), CUDA_SUCCESS;
}
CUresult cuStreamSynchronize(CUstream stream) { return ++waits, CUDA_SUCCESS; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return *status = CU_STREAM_CAPTURE_STATUS_NONE, CUDA_SUCCESS;
}
