#include "api/anthropic/client_tools.h"

#include <algorithm>
#include <array>

namespace moraine::anthropic {
namespace {

constexpr std::string_view kEditorWithUndo =
    "Views a file or folder, creates a file from file_text, replaces the only old_str in it with new_str, "
    "inserts new_str after insert_line, or undoes the last edit.";
constexpr std::string_view kEditsWithUndo =
    "command:view|create|str_replace|insert|undo_edit path view_range?:integer[] file_text? old_str? "
    "new_str? insert_line?:integer";

// By how their types start. The first that matches counts.
constexpr auto kClientTools = std::to_array<ClientTool>({
    {"bash_2", "Runs a command in a bash shell that stays open, or restarts the shell.",
     "command? restart?:boolean"},
    {"text_editor_20241022", kEditorWithUndo, kEditsWithUndo},
    {"text_editor_20250124", kEditorWithUndo, kEditsWithUndo},
    {"text_editor_20250429",
     "Views a file or folder, creates a file from file_text, replaces the only old_str in it with new_str, "
     "or inserts new_str after insert_line.",
     "command:view|create|str_replace|insert path view_range?:integer[] file_text? old_str? new_str? "
     "insert_line?:integer"},
    {"text_editor_2",
     "Views a file or folder, creates a file from file_text, replaces the only old_str in it with new_str, "
     "or inserts insert_text after insert_line.",
     "command:view|create|str_replace|insert path view_range?:integer[] file_text? old_str? new_str? "
     "insert_line?:integer insert_text?"},
    {"memory_2",
     "Keeps notes between conversations, as files under /memories. View that folder first. Every command "
     "takes a path, but rename, which takes old_path and new_path.",
     "command:view|create|str_replace|insert|delete|rename path? view_range?:integer[] file_text? old_str? "
     "new_str? insert_line?:integer insert_text? old_path? new_path?"},
    {"computer_20241022",
     "Uses a computer's mouse, keyboard and screen. A coordinate is [x, y], and keys have xdotool's names.",
     "action:screenshot|key|type|cursor_position|mouse_move|left_click|left_click_drag|right_click|middle_"
     "click|double_click coordinate?:integer[] text?"},
    {"computer_2",
     "Uses a computer's mouse, keyboard and screen. A coordinate is [x, y], keys have xdotool's names, and a "
     "duration is in seconds.",
     "action:screenshot|key|hold_key|type|cursor_position|mouse_move|left_mouse_down|left_mouse_up|left_"
     "click|left_click_drag|right_click|middle_click|double_click|triple_click|scroll|wait "
     "coordinate?:integer[] start_coordinate?:integer[] text? scroll_direction?:up|down|left|right "
     "scroll_amount?:integer duration?:number"},
    {"wait_2", "Waits until a tool that is still running has a result.", "timeout_seconds?:integer"},
});

constexpr std::string_view kScreenClick = "coordinate?:integer[] text?";

constexpr auto kComputerTools = std::to_array<ClientTool>({
    {"screenshot", "Shows the screen.", ""},
    {"zoom", "Shows a region [left, top, right, bottom] of the screen, enlarged.", "region:integer[]"},
    {"cursor_position", "Says where the mouse is.", ""},
    {"mouse_move", "Moves the mouse to [x, y].", "coordinate:integer[]"},
    {"left_click", "Clicks at [x, y], holding any keys in text.", kScreenClick},
    {"right_click", "Clicks the right button.", kScreenClick},
    {"middle_click", "Clicks the middle button.", kScreenClick},
    {"double_click", "Clicks twice.", kScreenClick},
    {"triple_click", "Clicks three times.", kScreenClick},
    {"left_click_drag", "Drags from one place to another.",
     "start_coordinate:integer[] coordinate:integer[] text?"},
    {"left_mouse_down", "Presses the left button.", ""},
    {"left_mouse_up", "Releases the left button.", ""},
    {"scroll", "Turns the wheel.",
     "scroll_direction:up|down|left|right scroll_amount:integer coordinate?:integer[] text?"},
    {"type", "Types text.", "text"},
    {"key", "Presses keys, such as ctrl+s.", "text repeat?:integer"},
    {"hold_key", "Holds keys for some seconds.", "text duration:integer"},
    {"wait", "Waits for some seconds.", "duration:integer"},
});

constexpr std::string_view kPageClick =
    "target:{type:ref|coordinate ref? x?:integer y?:integer} modifiers? tab_id?";
constexpr std::string_view kPagePoint = "target:{type:coordinate x:integer y:integer} tab_id?";

constexpr auto kBrowserTools = std::to_array<ClientTool>({
    {"navigate", "Goes to a URL, or back, forward or reload.", "url tab_id?"},
    {"list_tabs", "Lists the tabs.", ""},
    {"new_tab", "Opens a tab.", ""},
    {"switch_tab", "Shows a tab.", "tab_id"},
    {"close_tab", "Closes a tab.", "tab_id"},
    {"read_page", "Lists the elements of the page, each with a ref.",
     "filter?:all|interactive depth?:integer ref? tab_id?"},
    {"get_page_text", "Gives the text of the page.", "tab_id?"},
    {"find", "Finds the refs of the elements that fit a description.", "query tab_id?"},
    {"screenshot", "Shows the page.", "tab_id?"},
    {"zoom", "Shows a region [left, top, right, bottom] of the page, enlarged.", "region:integer[] tab_id?"},
    {"form_input", "Sets a field of a form.", "target:{type:ref ref} value tab_id?"},
    {"left_click", "Clicks an element by its ref, or a point.", kPageClick},
    {"right_click", "Clicks the right button.", kPageClick},
    {"middle_click", "Clicks the middle button.", kPageClick},
    {"double_click", "Clicks twice.", kPageClick},
    {"triple_click", "Clicks three times.", kPageClick},
    {"hover", "Holds the mouse over an element or a point.",
     "target:{type:ref|coordinate ref? x?:integer y?:integer} tab_id?"},
    {"mouse_move", "Moves the mouse.", kPagePoint},
    {"left_mouse_down", "Presses the left button.", kPagePoint},
    {"left_mouse_up", "Releases the left button.", kPagePoint},
    {"left_click_drag", "Drags from one point to another.",
     "from:{type:coordinate x:integer y:integer} target:{type:coordinate x:integer y:integer} tab_id?"},
    {"scroll", "Turns the wheel.",
     "target:{type:coordinate x:integer y:integer} scroll_direction:up|down|left|right "
     "scroll_amount?:integer tab_id?"},
    {"scroll_to", "Scrolls an element into view.", "target:{type:ref ref} tab_id?"},
    {"type", "Types text.", "text tab_id?"},
    {"key", "Presses keys, such as ctrl+a.", "text repeat?:integer tab_id?"},
    {"hold_key", "Holds keys for some seconds.", "text duration:number tab_id?"},
    {"wait", "Waits for some seconds.", "duration:number tab_id?"},
    {"file_upload", "Gives files to an element.",
     "target:{type:ref ref} paths?:string[] document_ids?:string[] tab_id?", false},
    {"read_console", "Gives the messages of the console.", "tab_id?", false},
    {"read_network", "Lists the requests of the page.", "tab_id?", false},
    {"javascript_exec", "Runs JavaScript in the page.", "text tab_id?", false},
});

}  // namespace

const ClientTool* find_client_tool(std::string_view type) {
  const auto* found = std::ranges::find_if(
      kClientTools, [type](const ClientTool& tool) { return type.starts_with(tool.name); });
  return found == kClientTools.end() ? nullptr : found;
}

std::span<const ClientTool> members_of_toolset(std::string_view type) {
  if (type.starts_with("computer_toolset_")) return kComputerTools;
  if (type.starts_with("browser_toolset_")) return kBrowserTools;
  return {};
}

}  // namespace moraine::anthropic
