// tenon._core. Only this file knows Python; python/tenon/_core.pyi has its types.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "base/version.h"
#include "extension/call.h"
#include "extension/demands.h"
#include "extension/job.h"
#include "extension/startup.h"
#include "extension/text_model.h"
#include "flags/flags.h"
#include "frontend/launch/job_launch.h"
#include "frontend/token_text.h"
#include "text/template/model_files.h"

namespace tenon::python {
namespace {

namespace nb = nanobind;

// Releases the interpreter's lock. Before 3.14, Python unwinds a daemon thread that asks for it back during
// exit, which would abort the process from a destructor. Such a thread sleeps here instead.
class WithoutGil {
 public:
  WithoutGil() = default;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) ::pause();
    }
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

using Unlocked = nb::call_guard<WithoutGil>;

// Python holds these, and C++ the pointers inside. A pointer that nanobind made would take the interpreter's
// lock as it died, perhaps on the engine's thread.
struct SessionHandle {
  std::shared_ptr<Session> session;
};
// This process's place in the job that mpirun started.
struct Member {
  std::unique_ptr<tenon::Job> job;
};
struct InboxHandle {
  std::shared_ptr<Inbox> inbox = std::make_shared<Inbox>();
};

template <typename... Arguments>
void raise(const char* type_name, const std::exception& error, const Arguments&... arguments) {
  const nb::object type = nb::module_::import_("tenon.errors").attr(type_name);
  PyErr_SetObject(type.ptr(), type(repair_utf8(error.what()), arguments...).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const RequestError& error) {
    raise("RequestError", error, repair_utf8(error.field()));
  } catch (const MediaError& error) {
    raise("RequestError", error);
  } catch (const PoolIsFull& error) {
    raise("RequestError", error);
  } catch (const UsageError& error) {
    raise("UsageError", error);
  } catch (const ModelError& error) {
    raise("ModelError", error);
  } catch (const Error& error) {
    raise("EngineError", error);
  }
}

void bind_flags(nb::module_& module) {
  nb::class_<Flag>(module, "Flag")
      .def_ro("name", &Flag::name)
      .def_ro("alias", &Flag::alias)
      .def_ro("help", &Flag::help)
      .def_prop_ro("is_switch", [](const Flag& flag) { return flag.arity == Flag::Arity::kSwitch; })
      .def_prop_ro("takes_many", [](const Flag& flag) { return flag.arity == Flag::Arity::kMany; })
      .def_prop_ro("is_for_server", &Flag::is_for_server);
  module.def("flags", [] { return serve_flags(); });
  module.def("find_flag", [](const std::string& keyword) { return find_flag("--" + keyword); });
  module.def("demands", demands_of);
}

void bind_session(nb::module_& module) {
  nb::class_<Member>(module, "Member")
      .def("__init__",
           [](Member* self, const std::vector<std::string>& arguments) {
             new (self) Member{join_job(arguments)};
           })
      .def("leave", [](Member& self) { self.job.reset(); });

  nb::class_<Startup>(module, "Startup")
      .def_static("load", &Startup::load)
      .def_static("plan", &Startup::plan)
      .def("wait", &Startup::wait, Unlocked())
      .def("progress", &Startup::progress, Unlocked())
      .def("abandon", &Startup::abandon, Unlocked())
      .def("session", [](Startup& startup) { return SessionHandle{startup.session()}; })
      .def("report", &Startup::report);

  using S = const SessionHandle&;
  nb::class_<SessionHandle>(module, "Session")
      .def(
          "facts", [](S self) { return self.session->facts(); }, Unlocked())
      .def(
          "default_sampling", [](S self) { return self.session->default_sampling(); }, Unlocked())
      .def(
          "healthy", [](S self) { return self.session->healthy(); }, Unlocked())
      .def(
          "load_adapter",
          [](S self, const std::string& key, const std::string& path) {
            self.session->load_adapter(key, path);
          },
          Unlocked())
      .def(
          "unload_adapter", [](S self, const std::string& key) { self.session->unload_adapter(key); },
          Unlocked())
      .def(
          "sleep", [](S self, int level, const std::string& mode) { self.session->sleep(level, mode); },
          Unlocked())
      .def(
          "wake_up", [](S self, const std::vector<std::string>& tags) { return self.session->wake_up(tags); },
          Unlocked())
      .def(
          "reload_weights", [](S self, const std::string& folder) { self.session->reload_weights(folder); },
          Unlocked())
      .def(
          "reset_prefix_cache", [](S self) { self.session->reset_prefix_cache(); }, Unlocked())
      .def(
          "metrics", [](S self) { return self.session->metrics(); }, Unlocked())
      .def(
          "end_tokens", [](S self) { return self.session->end_tokens(); }, Unlocked())
      .def("close", [](S self) { self.session->close(); }, Unlocked());
}

void bind_text(nb::module_& module) {
  using T = const TextModel&;
  nb::class_<TextModel>(module, "TextModel")
      .def(
          "__init__",
          [](TextModel* self, const SessionHandle& handle) { new (self) TextModel(*handle.session); },
          Unlocked())
      .def_static(
          "from_folder",
          [](const std::string& folder, const std::vector<std::string>& arguments) {
            return TextModel(folder, resolve_flags(split_arguments(arguments)).serve.frontend.chat_template);
          },
          Unlocked())
      .def("folder", [](T self) { return self.folder().string(); })
      .def("special_tokens", [](T self) { return jinja::read_special_tokens(self.folder()); })
      .def("size", [](T self) { return self.tokenizer().size(); })
      .def("encode", &TextModel::encode_all, Unlocked())
      .def("decode", &TextModel::decode_all, Unlocked())
      .def("token_name", [](T self, TokenId id) { return repair_utf8(self.tokenizer().token_name(id)); })
      .def("token_id", [](T self, std::string_view name) { return self.tokenizer().token_id(name); })
      .def("is_special", [](T self, TokenId id) { return self.tokenizer().is_special(id); })
      .def("render", &TextModel::render, nb::arg("variables"), nb::arg("continue_final_message"),
           nb::arg("template").none(), Unlocked());
}

Attachment attachment(Attachment::Form form, std::string modality, const nb::bytes& data) {
  return {form, std::move(modality), std::make_shared<const std::string>(data.c_str(), data.size())};
}

void bind_media(nb::module_& module) {
  using enum Attachment::Form;
  using State = std::tuple<int, std::string, nb::bytes, int, int, int, int, std::vector<Attachment>>;
  nb::class_<Attachment>(module, "Media")
      .def("__getstate__",
           [](const Attachment& self) {
             return State(static_cast<int>(self.form), self.modality,
                          nb::bytes(self.bytes->data(), self.bytes->size()), self.width, self.height,
                          self.channels, self.rate, self.frames);
           })
      .def("__setstate__",
           [](Attachment* self, const State& state) {
             const auto& [form, modality, data, width, height, channels, rate, frames] = state;
             new (self) Attachment(attachment(static_cast<Attachment::Form>(form), modality, data));
             std::tie(self->width, self->height, self->channels, self->rate, self->frames) =
                 std::tie(width, height, channels, rate, frames);
           })
      .def_static("file", [](const nb::bytes& data,
                             std::string modality) { return attachment(kFile, std::move(modality), data); })
      .def_static("pixels",
                  [](const nb::bytes& data, int width, int height, int channels) {
                    Attachment image = attachment(kPixels, "image", data);
                    std::tie(image.width, image.height, image.channels) = std::tie(width, height, channels);
                    return image;
                  })
      .def_static("values", [](const nb::bytes& data) { return attachment(kValues, "image", data); })
      .def_static("frames",
                  [](std::vector<Attachment> frames, const nb::bytes& metadata) {
                    Attachment video = attachment(kFrames, "video", metadata);
                    video.frames = std::move(frames);
                    return video;
                  })
      .def_static("samples", [](const nb::bytes& data, int rate) {
        Attachment clip = attachment(kSamples, "audio", data);
        clip.rate = rate;
        return clip;
      });
}

void bind_jobs(nb::module_& module) {
  using I = const InboxHandle&;
  nb::class_<InboxHandle>(module, "Inbox")
      .def(nb::init<>())
      .def("fileno", [](I self) { return self.inbox->descriptor(); })
      .def("post", [](I self, int64_t ticket) { self.inbox->post(ticket); })
      .def("drain", [](I self) { return self.inbox->drain(); });

  nb::class_<Part>(module, "Part")
      .def_ro("index", &Part::index)
      .def_ro("text", &Part::text)
      .def_ro("tokens", &Part::tokens)
      .def_ro("logprobs", &Part::logprobs)
      .def_ro("prompt_logprobs", &Part::prompt_logprobs)
      .def_ro("cached_tokens", &Part::cached_tokens)
      .def_ro("finish_reason", &Part::finish_reason)
      .def_ro("stop_reason", &Part::stop_reason)
      .def_prop_ro("pooled", [](const Part& self) {
        return nb::bytes(self.pooled.data(), self.pooled.size() * sizeof(float));
      });

  nb::class_<Job>(module, "Job")
      .def(
          "__init__",
          [](Job* self, const SessionHandle& handle, I inbox, int64_t ticket, const std::string& body,
             std::vector<Attachment> media, bool streams) {
            new (self) Job(handle.session, inbox.inbox, ticket, body, std::move(media), streams);
          },
          nb::arg("session"), nb::arg("inbox"), nb::arg("ticket"), nb::arg("body"), nb::arg("media"),
          nb::arg("streams"), Unlocked())
      .def("check", &Job::check, Unlocked())
      .def("start", &Job::start, Unlocked())
      .def("prompt", &Job::take_prompt, Unlocked())
      .def("take", &Job::take, Unlocked())
      .def("close", &Job::close, Unlocked());
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): the macro declares it.
  // What a daemon thread still holds at exit is no leak to warn the user about.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.def("version", version);
  module.def("check_sampling", check_sampling);
  bind_flags(module);
  bind_session(module);
  bind_text(module);
  bind_media(module);
  bind_jobs(module);
}

}  // namespace tenon::python
