#pragma once

#include <memory>

#include "media/processor.h"
#include "media/recipes/audio_recipe.h"
#include "media/recipes/image_recipe.h"
#include "media/recipes/video_recipe.h"
#include "media/source.h"

// Applies a recipe to an image, a video or a clip that has not been decoded yet.
namespace tenon {

PreparedMedia prepare_image(ImageSource source, std::shared_ptr<const ImageRecipe> recipe,
                            const MediaSpec& spec);
PreparedMedia prepare_video(VideoSource source, VideoLayout layout, const LevelTable& levels);
PreparedMedia prepare_audio(AudioSource source, const AudioRecipe& recipe, const MediaSpec& spec);

}  // namespace tenon
