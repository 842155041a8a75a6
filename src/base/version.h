#pragma once

// Defined by the library tenon_version, which cmake/version.cmake writes.
namespace tenon {

const char* version();

// The git commit that was built, or "unknown".
const char* commit();

}  // namespace tenon
