#pragma once

#include <functional>
#include <memory>

#include "media/audio.h"
#include "media/image.h"
#include "media/processor.h"
#include "media/recipes/audio_recipe.h"
#include "media/recipes/image_recipe.h"

// Applies a recipe to an image or a clip that has not been decoded yet.
namespace tenon {

// For digests. Padding between members would make equal values differ.
template <typename T>
  requires std::has_unique_object_representations_v<T> || std::is_same_v<T, float>
std::string_view bytes_in(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

struct ImageSource {
  Digest digest;
  ImageHeader header;
  std::function<std::shared_ptr<const Image>()> decode;
};

struct AudioSource {
  Digest digest;
  AudioHeader header;
  std::function<std::vector<float>()> decode;
};

PreparedMedia prepare_image(ImageSource source, std::shared_ptr<const ImageRecipe> recipe,
                            const MediaSpec& spec);
PreparedMedia prepare_audio(AudioSource source, const AudioRecipe& recipe, const MediaSpec& spec);

}  // namespace tenon
