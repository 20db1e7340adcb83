# The layers, lowest first. Each may include only what it links, directly or not, which `make lint` checks.
moraine_layer(base Threads::Threads fmt::fmt spdlog::spdlog nlohmann_json::nlohmann_json OpenSSL::Crypto
  PkgConfig::hwloc)
moraine_layer(checkpoint base CURL::libcurl PkgConfig::pcre2 simdjson::simdjson)
moraine_layer(text base PkgConfig::utf8proc simdjson::simdjson Boost::headers)
moraine_layer(image checkpoint PkgConfig::images)
moraine_layer(platform checkpoint)
moraine_layer(comm platform PkgConfig::mpi)
moraine_layer(moe comm)
moraine_layer(graph comm)
moraine_devices(device graph moe)
moraine_layer(layers graph moe)
moraine_layer(models layers device)
moraine_layer(engine image models device_table Boost::headers)
moraine_layer(quantize engine text)
moraine_layer(transfer engine)
moraine_layer(api transfer text)
moraine_layer(server api Boost::headers OpenSSL::SSL PkgConfig::prometheus)
moraine_embed_page(server)
moraine_layer(cli server quantize CLI11::CLI11 PkgConfig::yaml)
set_source_files_properties(cli/commands.cc PROPERTIES COMPILE_DEFINITIONS MORAINE_VERSION="${PROJECT_VERSION}")

if(MORAINE_SANITIZE_ALL OR MORAINE_FUZZ)
  # These are slow to compile with a sanitizer, and little of a test's time is spent in them.
  foreach(layer platform layers models engine quantize transfer api server cli)
    target_compile_options(${layer} PRIVATE -O0)
  endforeach()
endif()

# These run on one thread, before any request.
moraine_spare_from_sanitizers(platform graph layers models quantize)
if(MORAINE_SANITIZERS MATCHES thread)
  # Asio has fences, which ThreadSanitizer does not follow, beside the locks that it does.
  target_compile_options(server PRIVATE -Wno-tsan)
endif()
if(MORAINE_SANITIZERS MATCHES address)
  # The fuzzers try these under AddressSanitizer.
  moraine_spare_from_sanitizers(checkpoint text image)
endif()

if(NOT MORAINE_SANITIZERS MATCHES thread AND NOT MORAINE_FUZZ)
  set_source_files_properties(
    # Loading touches every weight in these, and at -O2 GCC vectorises only loops of a known length.
    checkpoint/tensor.cc checkpoint/recipes/rotated.cc checkpoint/recipes/w4a8.cc checkpoint/blocks/coded_rows.cc
    checkpoint/blocks/plain_types.cc checkpoint/blocks/dense_types.cc checkpoint/schemes/packed.cc
    checkpoint/schemes/qweight.cc checkpoint/schemes/scaled_floats.cc checkpoint/schemes/transposed_tensor.cc
    checkpoint/int16_weights.cc
    # These touch every pixel, and every sum of ranks.
    image/resize.cc comm/tree_sum.cc
    # Every character of a prompt goes through these, and in a large unit GCC stops inlining.
    text/tokenizer/regex/searcher.cc text/tokenizer/word_encoder.cc
    PROPERTIES COMPILE_OPTIONS -O3)
endif()

add_executable(moraine main.cc)
target_link_libraries(moraine PRIVATE cli)
set_target_properties(moraine PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
