// The one handler through which XLA runs every plan, on a CPU or for a GPU.
// It uses XLA's C interface, because the C++ one takes many times as long to compile.
#include <mutex>
#include <string>
#include <unordered_map>

#include "runner.h"
#include "xla/ffi/api/c_api.h"

namespace {

// A GPU's threads fail after their launch has returned. mobula_ops/_kernels/reports.py has both.
struct Reports {
  // The address of the pointer to the process's Report, whose first word says that it is ready.
  const volatile int32_t* const* is_ready;
  void (*write_pending)(char* buffer, size_t size);
};

// Python keeps alive what this points to.
struct Kept {
  const int64_t* words;
  // The bytes that one item takes in each array. The call's operands come before its results.
  const int64_t* sizes;
  // The rank of one item of the first result. Any further axes in front are those of jax.vmap.
  int64_t rank;
  bool is_for_gpu;
  // False if a kernel may keep state, so that it must not run on two of XLA's threads at once.
  bool can_run_side_by_side;
  Reports reports;
};

// A compiled function names a plan by a digest, since it may outlive this process.
struct Plans {
  std::unordered_map<uint64_t, Kept> by_digest;
  std::mutex lock;
} plans;
std::mutex state_lock;

const Kept* find(uint64_t digest) {
  const std::lock_guard<std::mutex> lock(plans.lock);
  const auto found = plans.by_digest.find(digest);
  return found == plans.by_digest.end() ? nullptr : &found->second;
}

XLA_FFI_Error* error(const XLA_FFI_CallFrame& frame, const std::string& text) {
  XLA_FFI_Error_Create_Args arguments{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, text.c_str(),
                                      XLA_FFI_Error_Code_INTERNAL};
  return frame.api->XLA_FFI_Error_Create(&arguments);
}

XLA_FFI_Error* read_queue(const XLA_FFI_CallFrame& frame, plan::Queue* queue) {
  XLA_FFI_Stream_Get_Args stream{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame.ctx, nullptr};
  XLA_FFI_DeviceOrdinal_Get_Args device{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr,
                                        frame.ctx, 0};
  XLA_FFI_Error* failure = frame.api->XLA_FFI_Stream_Get(&stream);
  if (!failure) failure = frame.api->XLA_FFI_DeviceOrdinal_Get(&device);
  *queue = {device.device_ordinal, reinterpret_cast<int64_t>(stream.stream)};
  return failure;
}

const XLA_FFI_Buffer& buffer(const XLA_FFI_CallFrame& frame, int64_t k) {
  const int64_t operands = frame.args.size;
  return *static_cast<XLA_FFI_Buffer*>(k < operands ? frame.args.args[k]
                                                    : frame.rets.rets[k - operands]);
}

// Where an item lies in an array, which has a length of 1 on each batch axis that it lacks.
int64_t position_of(int64_t item, const XLA_FFI_Buffer& array, const int64_t* batch, int64_t axes) {
  int64_t position = 0, stride = 1;
  for (int64_t d = axes - 1; d >= 0; item /= batch[d], stride *= array.dims[d], --d) {
    if (array.dims[d] != 1) position += item % batch[d] * stride;
  }
  return position;
}

// A compiled function runs no Python, so nothing else would raise a GPU's failure.
XLA_FFI_Error* pending_failure(const XLA_FFI_CallFrame& frame, const Reports& reports) {
  if (*reports.is_ready == nullptr || !**reports.is_ready) return nullptr;
  char text[4096] = "";
  reports.write_pending(text, sizeof text);
  return *text ? error(frame, text) : nullptr;
}

XLA_FFI_Error* run(const XLA_FFI_CallFrame& frame, const Kept& kept) {
  plan::Queue queue{};
  if (XLA_FFI_Error* failure = kept.is_for_gpu ? read_queue(frame, &queue) : nullptr)
    return failure;
  const XLA_FFI_Buffer& first_result = buffer(frame, frame.args.size);
  const int64_t axes = first_result.rank - kept.rank;
  int64_t items = 1;
  for (int64_t d = 0; d < axes; ++d) items *= first_result.dims[d];

  std::unique_lock<std::mutex> lock(state_lock, std::defer_lock);
  if (!kept.can_run_side_by_side) lock.lock();
  plan::Runner runner(kept.words, kept.is_for_gpu ? &queue : nullptr);
  const auto address_of = [&](int64_t item, int64_t k) {
    const XLA_FFI_Buffer& array = buffer(frame, k);
    return reinterpret_cast<int64_t>(array.data) +
           position_of(item, array, first_result.dims, axes) * kept.sizes[k];
  };
  if (runner.run(0, items, address_of)) return pending_failure(frame, kept.reports);
  return error(frame, std::string(runner.step->label) + runner.failure);
}

XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  auto* const extension = frame->extension_start;  // Its type has another name since JAX 0.11.1.
  if (extension && extension->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata& metadata =
        *reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
    metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                            XLA_FFI_API_MINOR};
    metadata.traits = 0;
    return nullptr;
  }
  const auto& digest = *static_cast<XLA_FFI_Scalar*>(frame->attrs.attrs[0]);
  if (const Kept* kept = find(*static_cast<uint64_t*>(digest.value))) return run(*frame, *kept);
  return error(*frame, "This function calls a mobula operator, and was traced in another process.");
}

}  // namespace

MOBULA_FUNC void* handler() { return reinterpret_cast<void*>(handle); }
MOBULA_FUNC void* handlers_table() { return &plans; }

// The table is passed in because a change of settings builds this file again, with another table.
MOBULA_FUNC void keep(void* table, uint64_t report, uint64_t write_pending, uint64_t digest,
                      const int64_t* words, const int64_t* sizes, int64_t rank, bool is_for_gpu,
                      bool can_run_side_by_side) {
  const Reports reports{reinterpret_cast<decltype(Reports::is_ready)>(report),
                        reinterpret_cast<decltype(Reports::write_pending)>(write_pending)};
  Plans& kept = *static_cast<Plans*>(table);
  const std::lock_guard<std::mutex> lock(kept.lock);
  kept.by_digest.emplace(digest,
                         Kept{words, sizes, rank, is_for_gpu, can_run_side_by_side, reports});
}
