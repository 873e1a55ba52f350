#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "io/label_files/label_files.h"

namespace toolkit::label_files {
namespace {

constexpr size_t kMaxDepth = 64;
constexpr auto kNone = std::string_view::npos;

// Elements are stored in document order, so the children of one follow it, up to its `end`.
struct Element {
  std::string_view tag, text;
  size_t end;
  bool is_object = false, holds_object = false;
};

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && uint8_t(text.front()) <= ' ') text.remove_prefix(1);
  while (!text.empty() && uint8_t(text.back()) <= ' ') text.remove_suffix(1);
  return text;
}

// The character of the entity that starts `text`, which it moves past, or 0.
char take_entity(std::string_view& text) {
  constexpr std::pair<std::string_view, char> kEntities[] = {
      {"&amp;", '&'}, {"&lt;", '<'}, {"&gt;", '>'}, {"&quot;", '"'}, {"&apos;", '\''}};
  for (const auto& [entity, character] : kEntities) {
    if (text.substr(0, entity.size()) == entity) return text.remove_prefix(entity.size()), character;
  }
  return 0;
}

bool ends_tag(char c) { return uint8_t(c) <= ' ' || c == '>' || c == '/'; }
bool fits_tag(int8_t c) { return c > '@' ? c != '\\' : c < 0 || (c >= '-' && c <= '9'); }

class Document {
 public:
  // False if `xml` is not plain, well-formed XML whose root is <annotation>.
  bool parse(std::string_view xml) {
    elements_.clear(), open_.clear();
    for (size_t at = 0; (at = xml.find('&', at)) != kNone; ++at) {
      if (std::string_view rest = xml.substr(at); !take_entity(rest)) return false;
    }
    xml = trimmed(xml);
    if (xml.substr(0, 5) == "<?xml") xml = trimmed(xml.substr(xml.find('>') + 1));
    if (xml.substr(0, 11) != "<annotation") return false;
    do {
      const size_t start = xml.find('<'), stop = xml.find('>', start);
      if (stop == kNone) return false;
      const std::string_view inside = xml.substr(start + 1, stop - start - 1);
      if (inside.empty() || !(inside[0] == '/' ? leave(inside.substr(1), xml.substr(0, start)) : enter(inside))) {
        return false;
      }
      xml.remove_prefix(stop + 1);
    } while (!open_.empty());
    return xml.empty() && elements_[0].tag == "annotation";
  }

  template <class Visit>
  void each_object(size_t root, Visit&& visit) const {
    for (size_t i = root; i < elements_.size(); ++i)
      if (elements_[i].is_object) visit(i);
  }

  template <class Visit>
  void each_child(size_t parent, Visit&& visit) const {
    if (parent == kNone) return;
    for (size_t i = parent + 1; i < elements_[parent].end; i = elements_[i].end) visit(i, elements_[i].tag);
  }

  size_t child(size_t parent, std::string_view tag) const {
    size_t found = kNone;
    each_child(parent, [&](size_t i, std::string_view own) { found = found == kNone && own == tag ? i : found; });
    return found;
  }

  std::string_view text(size_t parent, std::string_view tag) const {
    const size_t found = child(parent, tag);
    return found == kNone ? std::string_view() : elements_[found].text;
  }

  // The children of `parent` but objects and those `taken`, as JSON members. A repeated tag becomes a list.
  void write_members(size_t parent, std::initializer_list<std::string_view> taken, Texts& out) const {
    std::vector<std::pair<std::string_view, size_t>> children;
    each_child(parent, [&](size_t i, std::string_view tag) {
      if (elements_[i].holds_object) return;
      if (std::find(taken.begin(), taken.end(), tag) == taken.end()) children.emplace_back(tag, i);
    });
    std::sort(children.begin(), children.end());
    for (size_t i = 0; i < children.size(); ++i) {
      const std::string_view tag = children[i].first;
      const bool first = i == 0 || children[i - 1].first != tag;
      const bool last = i + 1 == children.size() || children[i + 1].first != tag;
      if (i) out.append(",");
      if (first) out.append("\""), out.append(tag), out.append(last ? "\":" : "\":[");
      write_value(children[i].second, out);
      if (last && !first) out.append("]");
    }
  }

  static void write_text(std::string_view text, bool as_json, Texts& out) {
    while (!text.empty()) {
      char c = text[0];
      if (c == '&') c = take_entity(text);
      else text.remove_prefix(1);
      if (as_json && uint8_t(c) < ' ') {
        out.append(c < 16 ? "\\u000" : "\\u001");
        c = "0123456789abcdef"[c & 15];
      } else if (as_json && (c == '"' || c == '\\')) {
        out.append("\\");
      }
      out.bytes.push_back(c);
    }
  }

 private:
  bool enter(std::string_view inside) {
    const std::string_view tag = inside.substr(0, std::find_if(inside.begin(), inside.end(), ends_tag) - inside.begin());
    const std::string_view rest = trimmed(inside.substr(tag.size()));
    const bool plain = rest.empty() || rest == "/" || (elements_.empty() && rest.back() == '"');
    if (!plain || tag.empty() || !std::all_of(tag.begin(), tag.end(), fits_tag)) {
      return false;
    }
    if (rest != "/") open_.push_back(elements_.size());
    elements_.push_back({tag, {}, elements_.size() + 1});
    if (tag == "object") mark_object(elements_.size() - 1);
    // Whatever has a box is an object under another tag, unless it is part of one.
    const auto is_object = [&](size_t i) { return elements_[i].is_object; };
    if (tag == "bndbox" && rest != "/" && open_.size() > 1 && std::none_of(open_.begin(), open_.end(), is_object))
      mark_object(open_[open_.size() - 2]);
    return open_.size() <= kMaxDepth;
  }

  void mark_object(size_t object) {
    elements_[object].is_object = elements_[object].holds_object = true;
    for (const size_t i : open_) elements_[i].holds_object = true;
  }

  bool leave(std::string_view tag, std::string_view text_before) {
    Element& element = elements_[open_.back()];
    element.end = elements_.size();
    if (element.end == open_.back() + 1) element.text = trimmed(text_before);
    open_.pop_back();
    return element.tag == trimmed(tag);
  }

  void write_value(size_t i, Texts& out) const {
    const std::string_view text = elements_[i].text;
    if (elements_[i].end > i + 1) {
      out.append("{"), write_members(i, {}, out), out.append("}");
    } else if (!text.empty() && text.size() < 10 && text.find_first_not_of("0123456789") == kNone &&
               (text[0] != '0' || text.size() == 1)) {
      out.append(text);
    } else {
      out.append("\""), write_text(text, true, out), out.append("\"");
    }
  }

  std::vector<Element> elements_;
  std::vector<size_t> open_;
};

double rotation_of(const Document& xml, size_t object) {
  double degrees = NAN;
  xml.each_child(xml.child(object, "attributes"), [&](size_t attribute, std::string_view) {
    if (xml.text(attribute, "name") == "rotation") degrees = to_number(xml.text(attribute, "value"));
  });
  return degrees;
}

}  // namespace

Voc parse_voc(const std::vector<std::string_view>& contents, bool with_extras) {
  Voc voc;
  Document xml;
  for (size_t file = 0; file < contents.size(); ++file) {
    voc.understood.push_back(xml.parse(contents[file]));
    const size_t root = voc.understood.back() ? 0 : kNone, size = xml.child(root, "size");
    for (const char* side : {"height", "width"}) voc.sizes.push_back(to_number(xml.text(size, side)));
    Document::write_text(xml.text(root, "filename"), false, voc.file_names);
    if (with_extras) xml.write_members(root, {"filename", "size"}, voc.image_extras);
    voc.file_names.close(), voc.image_extras.close();
    xml.each_object(root, [&](size_t object) {
      const auto add = [&](size_t box) {
        voc.file.push_back(int32_t(file));
        for (const char* side : {"xmin", "ymin", "xmax", "ymax"}) voc.corners.push_back(to_number(xml.text(box, side)));
        voc.rotations.push_back(rotation_of(xml, object));
        const std::string_view difficult = xml.text(object, "difficult");
        voc.difficult.push_back(to_number(difficult) > 0 || difficult == "true" || difficult == "True");
        Document::write_text(xml.text(object, "name"), false, voc.names);
        if (with_extras) xml.write_members(object, {"name", "bndbox", "difficult"}, voc.extras);
        voc.names.close(), voc.extras.close();
      };
      if (xml.child(object, "bndbox") == kNone) return add(kNone);
      xml.each_child(object, [&](size_t box, std::string_view tag) {
        if (tag == "bndbox") add(box);
      });
    });
  }
  return voc;
}

}  // namespace toolkit::label_files
