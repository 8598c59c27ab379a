// There is no GPU to profile. The real CUPTI must not find that out for itself: that of CUDA 13
// overflows its stack on a driver that it cannot initialise. Refused, PyTorch profiles the host.
#include "runtime/virtual/device/export.hpp"

namespace {
constexpr int kNotInitialized = 15;  // CUPTI_ERROR_NOT_INITIALIZED
}  // namespace

RANKTAPE_DEVICE_API int cuptiGetResultString(int /*result*/, const char** text) {
  if (text != nullptr) *text = "ranktape's virtual GPUs do not support CUPTI";
  return 0;
}

#define REFUSE(name) \
  RANKTAPE_DEVICE_API int name() { return kNotInitialized; }

REFUSE(cuptiActivityDisable)
REFUSE(cuptiActivityEnable)
REFUSE(cuptiActivityEnableCudaEventDeviceTimestamps)
REFUSE(cuptiActivityEnableDriverApi)
REFUSE(cuptiActivityEnableRuntimeApi)
REFUSE(cuptiActivityFlushAll)
REFUSE(cuptiActivityGetNextRecord)
REFUSE(cuptiActivityGetNumDroppedRecords)
REFUSE(cuptiActivityPopExternalCorrelationId)
REFUSE(cuptiActivityPushExternalCorrelationId)
REFUSE(cuptiActivityRegisterCallbacks)
REFUSE(cuptiActivityRegisterTimestampCallback)
REFUSE(cuptiActivitySetAttribute)
REFUSE(cuptiEnableCallback)
REFUSE(cuptiEnableDomain)
REFUSE(cuptiFinalize)
REFUSE(cuptiGetCallbackName)
REFUSE(cuptiGetVersion)
REFUSE(cuptiSubscribe)
REFUSE(cuptiUnsubscribe)
