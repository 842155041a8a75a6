# scripts/fuzz.sh builds these. Only the sources that a target is about are compiled again, by clang and with
# instrumentation; the rest comes from the ordinary libraries, which are in the compiler's cache already.
set(TENON_FUZZ_CLANG "" CACHE STRING "The clang++ that builds the libFuzzer targets")

add_compile_definitions(TENON_FUZZ_MODELS="${PROJECT_BINARY_DIR}/models")
include_directories(${PROJECT_SOURCE_DIR}/tests)
if(NOT TENON_FUZZ_CLANG)
  # Never built, but clang-tidy checks what it lists.
  file(GLOB targets CONFIGURE_DEPENDS *.cpp)
  add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${targets})
  target_link_libraries(fuzz_targets PRIVATE tenon_server)
  return()
endif()

# A CMake project has one compiler, so a launcher puts clang in its place.
set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_CURRENT_SOURCE_DIR}/with_compiler.sh ${TENON_FUZZ_CLANG})
set(CMAKE_CXX_LINKER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only -w")
add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
add_compile_definitions(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION PCRE2_CODE_UNIT_WIDTH=8)
add_link_options(-fsanitize=fuzzer,address,undefined)
link_libraries(tenon_base)

# instrument(NAME patterns...): the sources under src/ that match, as the objects instrumented_NAME.
function(instrument name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/src/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(instrumented_${name} OBJECT ${sources})
endfunction()

instrument(json base/json*.cpp)
instrument(safetensors checkpoint/safetensors.cpp base/files.cpp)
instrument(tokenizer text/tokenizer/*.cpp)
instrument(template text/template/*.cpp)
instrument(tools text/tools/*.cpp text/tools/formats/*.cpp)
instrument(grammar grammar/*.cpp)
target_link_libraries(instrumented_grammar PRIVATE xgrammar)
instrument(multipart server/multipart.cpp)
instrument(request
  frontend/prompt/conversation.cpp frontend/prompt/*messages.cpp frontend/prompt/prompt.cpp
  frontend/prompt/template_trial.cpp frontend/document.cpp frontend/field.cpp frontend/generation_request.cpp
  frontend/reasoning.cpp frontend/*_outline.cpp frontend/structured.cpp frontend/tool_choice.cpp
  frontend/unsupported.cpp server/api_call.cpp server/chat.cpp server/completions.cpp server/token_routes.cpp)
# These can be one file each, which has the standard library's templates instrumented only once.
set_target_properties(instrumented_tokenizer instrumented_tools
                      PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_library(fuzz_entry OBJECT entry.cpp)

# fuzzer(NAME objects-and-libraries...): NAME.cpp, as the program fuzz_NAME.
function(fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_entry ${ARGN})
endfunction()

fuzzer(safetensors instrumented_safetensors instrumented_json)
fuzzer(tokenizer_file instrumented_tokenizer instrumented_json tenon_tokenizer)
fuzzer(tokenizer_text instrumented_tokenizer instrumented_json tenon_tokenizer)
fuzzer(template instrumented_template instrumented_json tenon_template)
fuzzer(multipart instrumented_multipart)
fuzzer(tool_calls instrumented_tools tenon_tokenizer)
fuzzer(request instrumented_request instrumented_json tenon_server)
fuzzer(schema instrumented_grammar instrumented_tokenizer instrumented_json tenon_grammar)
fuzzer(regex instrumented_grammar instrumented_tokenizer instrumented_json tenon_grammar)
fuzzer(grammar instrumented_grammar instrumented_tokenizer instrumented_json tenon_grammar)
