// The part of Triton's back-end interface, version 1, that we use. No package ships its header. The functions
// are weak, since only a process that is a Triton server has them.
#pragma once

#include <cstdint>
#include <string>

#include "base/failure.h"

namespace outpace::triton {

struct Failure;  // null for success
struct Message;
struct ModelHandle;
struct InstanceHandle;
struct RequestHandle;
struct InputHandle;
struct ResponseHandle;
struct OutputHandle;

enum class Code { internal = 1, invalid_argument = 3, unsupported = 5 };
enum class Level { info };
enum class Memory { host, pinned, gpu };
enum class InstanceKind { automatic, cpu, gpu, model };
enum class DataType { invalid };  // the others are found by name

constexpr uint32_t kConfigVersion = 1, kReleaseAll = 1, kFinalResponse = 1;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak]] Failure* TRITONSERVER_ErrorNew(Code, const char* message);
[[gnu::weak]] const char* TRITONSERVER_ErrorMessage(Failure*);
[[gnu::weak]] void TRITONSERVER_ErrorDelete(Failure*);
[[gnu::weak]] Failure* TRITONSERVER_LogMessage(Level, const char* file, int line, const char* message);
[[gnu::weak]] Failure* TRITONSERVER_MessageNewFromSerializedJson(Message**, const char* json, size_t size);
[[gnu::weak]] Failure* TRITONSERVER_MessageSerializeToJson(Message*, const char** json, size_t* size);
[[gnu::weak]] Failure* TRITONSERVER_MessageDelete(Message*);
[[gnu::weak]] DataType TRITONSERVER_StringToDataType(const char* name);
[[gnu::weak]] Failure* TRITONBACKEND_ModelRepository(ModelHandle*, int* kind, const char** folder);
[[gnu::weak]] Failure* TRITONBACKEND_ModelVersion(ModelHandle*, uint64_t* version);
[[gnu::weak]] Failure* TRITONBACKEND_ModelConfig(ModelHandle*, uint32_t version, Message**);
[[gnu::weak]] Failure* TRITONBACKEND_ModelAutoCompleteConfig(ModelHandle*, bool* is_wanted);
[[gnu::weak]] Failure* TRITONBACKEND_ModelSetConfig(ModelHandle*, uint32_t version, Message*);
[[gnu::weak]] Failure* TRITONBACKEND_ModelState(ModelHandle*, void** state);
[[gnu::weak]] Failure* TRITONBACKEND_ModelSetState(ModelHandle*, void* state);
[[gnu::weak]] Failure* TRITONBACKEND_ModelInstanceModel(InstanceHandle*, ModelHandle**);
[[gnu::weak]] Failure* TRITONBACKEND_ModelInstanceKind(InstanceHandle*, InstanceKind*);
[[gnu::weak]] Failure* TRITONBACKEND_ModelInstanceDeviceId(InstanceHandle*, int32_t* gpu);
[[gnu::weak]] Failure* TRITONBACKEND_ModelInstanceState(InstanceHandle*, void** state);
[[gnu::weak]] Failure* TRITONBACKEND_ModelInstanceSetState(InstanceHandle*, void* state);
[[gnu::weak]] Failure* TRITONBACKEND_ModelInstanceReportStatistics(InstanceHandle*, RequestHandle*,
                                                                   bool succeeded, uint64_t start,
                                                                   uint64_t compute_start,
                                                                   uint64_t compute_end, uint64_t end);
[[gnu::weak]] Failure* TRITONBACKEND_ModelInstanceReportBatchStatistics(InstanceHandle*, uint64_t rows,
                                                                        uint64_t start,
                                                                        uint64_t compute_start,
                                                                        uint64_t compute_end, uint64_t end);
[[gnu::weak]] Failure* TRITONBACKEND_RequestInput(RequestHandle*, const char* name, InputHandle**);
[[gnu::weak]] Failure* TRITONBACKEND_RequestOutputCount(RequestHandle*, uint32_t* count);
[[gnu::weak]] Failure* TRITONBACKEND_RequestOutputName(RequestHandle*, uint32_t index, const char** name);
[[gnu::weak]] Failure* TRITONBACKEND_RequestRelease(RequestHandle*, uint32_t flags);
[[gnu::weak]] Failure* TRITONBACKEND_InputProperties(InputHandle*, const char** name, DataType*,
                                                     const int64_t** shape, uint32_t* rank, uint64_t* bytes,
                                                     uint32_t* buffers);
[[gnu::weak]] Failure* TRITONBACKEND_InputBuffer(InputHandle*, uint32_t index, const void** data,
                                                 uint64_t* bytes, Memory*, int64_t* gpu);
[[gnu::weak]] Failure* TRITONBACKEND_ResponseNew(ResponseHandle**, RequestHandle*);
[[gnu::weak]] Failure* TRITONBACKEND_ResponseOutput(ResponseHandle*, OutputHandle**, const char* name,
                                                    DataType, const int64_t* shape, uint32_t rank);
[[gnu::weak]] Failure* TRITONBACKEND_ResponseSend(ResponseHandle*, uint32_t flags, Failure*);
[[gnu::weak]] Failure* TRITONBACKEND_OutputBuffer(OutputHandle*, void** data, uint64_t bytes, Memory*,
                                                  int64_t* gpu);
}
// NOLINTEND(readability-identifier-naming)

// Throws what a call of the server reports.
inline void check(Failure* failure) {
  if (failure == nullptr) return;
  const std::string message = TRITONSERVER_ErrorMessage(failure);
  TRITONSERVER_ErrorDelete(failure);
  throw Error(ErrorKind::bad_input, message);
}

inline void discard(Failure* failure) {
  if (failure != nullptr) TRITONSERVER_ErrorDelete(failure);
}

template <typename Work>
Failure* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    const bool is_ours = error.kind() == ErrorKind::internal || error.kind() == ErrorKind::device;
    const Code code = error.kind() == ErrorKind::unsupported ? Code::unsupported
                      : is_ours                              ? Code::internal
                                                             : Code::invalid_argument;
    return TRITONSERVER_ErrorNew(code, error.what());
  }
}

}  // namespace outpace::triton
