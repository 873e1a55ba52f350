// The kernels that Python can launch, by name.
#pragma once

#include "ops/attention/attention.h"
#include "ops/bias_act/bias_act.h"
#include "ops/boxes/iou.h"
#include "ops/boxes/nms.h"
#include "ops/deform_conv/deform.h"
#include "ops/layout/transpose.h"
#include "ops/paste_masks/paste.h"
#include "ops/roi_align/roi_align.h"

#define TOOLKIT_CPU_KERNELS(X)     \
  X(bias_act)                      \
  X(box_iou_rotated)               \
  X(box_overlap)                   \
  X(deform_sample)                 \
  X(deform_sample_backward)        \
  X(deformable_attention)          \
  X(deformable_attention_backward) \
  X(nms)                           \
  X(paste_masks)                   \
  X(roi_align)                     \
  X(roi_align_backward)

#define TOOLKIT_CUDA_KERNELS(X) TOOLKIT_CPU_KERNELS(X) X(nms_workspace_bytes) X(probe) X(transpose)
