#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Python's str, on UTF-8. Counts and positions are in code points unless they are called offsets.
namespace moraine::jinja {

inline constexpr size_t kNowhere = std::string_view::npos;

// Removes the first or last character of a text that is not empty, and returns it.
std::string_view take_first(std::string_view& text);
std::string_view take_last(std::string_view& text);

char32_t decode(std::string_view character);
std::string encode(char32_t code_point);

int64_t count_characters(std::string_view text);

// Both bounds are at least zero, and may lie past the end.
std::string_view substring(std::string_view text, int64_t begin, int64_t end);

// npos where there is none.
size_t first_offset(std::string_view text, std::string_view needle);
size_t last_offset(std::string_view text, std::string_view needle);

bool is_space(char32_t code_point);
bool is_line_break(char32_t code_point);
bool is_letter(char32_t code_point);
bool is_digit(char32_t code_point);
bool is_alphanumeric(char32_t code_point);
bool is_lower(char32_t code_point);
bool is_upper(char32_t code_point);
bool is_printable(char32_t code_point);

std::string_view strip_left(std::string_view text);
std::string_view strip_right(std::string_view text);

std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
std::string capitalize(std::string_view text);

// A negative `limit` replaces all.
std::string replace(std::string_view text, std::string_view from, std::string_view to, int64_t limit = -1);

std::string pad(std::string_view text, int64_t before, int64_t after, std::string_view fill);

std::string escape_html(std::string_view text);

}  // namespace moraine::jinja
