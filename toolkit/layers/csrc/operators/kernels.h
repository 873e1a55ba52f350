// The kernels that Python can launch, by name.
#pragma once

#include "bias_act/bias_act.h"
#include "boxes/iou.h"
#include "boxes/nms.h"
#include "deform_conv/deform.h"
#include "layout/transpose.h"
#include "paste_masks/paste.h"
#include "roi_align/roi_align.h"

#define TOOLKIT_CPU_KERNELS(X) \
  X(bias_act)                  \
  X(box_iou_rotated)           \
  X(box_overlap)               \
  X(deform_sample)             \
  X(deform_sample_backward)    \
  X(nms)                       \
  X(paste_masks)               \
  X(roi_align)                 \
  X(roi_align_backward)

#define TOOLKIT_CUDA_KERNELS(X) TOOLKIT_CPU_KERNELS(X) X(nms_workspace_bytes) X(probe) X(transpose)
