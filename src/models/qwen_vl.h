/* Qwen2.5-VL's language model and vision tower, which the Omni thinker shares. */
#pragma once

#include "plan/describe_media.h"

/* Returns the scope that holds the towers. `json` has the sections of all the parts. */
scope qwen_vl_language(scope root, struct config *json);

/* `json` is the vision_config. A range of `video_pixels` takes the place of the processor's. */
void qwen_vl_vision(scope s, struct config *json, struct pixel_range video_pixels);
