// Schemas and stylesheets: the parts of xml.hpp that users write.
#include <libxml/xmlschemas.h>
#include <libxslt/security.h>
#include <libxslt/transform.h>
#include <libxslt/xsltutils.h>

#include "base/error.hpp"
#include "base/xml.hpp"

namespace syncline {
namespace {

constexpr int kDeepestRecursion = 1000;

// Stylesheets are compiled, and their includes loaded, under the process's default rules.
class XsltScope {
 public:
  XsltScope() {
    if (!rules_) throw std::bad_alloc();
    for (const auto use : {XSLT_SECPREF_READ_FILE, XSLT_SECPREF_WRITE_FILE, XSLT_SECPREF_CREATE_DIRECTORY,
                           XSLT_SECPREF_READ_NETWORK, XSLT_SECPREF_WRITE_NETWORK})
      xsltSetSecurityPrefs(rules_.get(), use, xsltSecurityForbid);
    xsltSetDefaultSecurityPrefs(rules_.get());
    xsltSetGenericErrorFunc(&xml, XmlScope::collect);
  }
  ~XsltScope() {
    xsltSetDefaultSecurityPrefs(earlier_rules_);
    xsltSetGenericErrorFunc(earlier_context_, earlier_printer_);
  }
  XsltScope(const XsltScope&) = delete;
  XsltScope& operator=(const XsltScope&) = delete;

  XmlScope xml;

 private:
  std::unique_ptr<xsltSecurityPrefs, decltype(&xsltFreeSecurityPrefs)> rules_{xsltNewSecurityPrefs(),
                                                                              xsltFreeSecurityPrefs};
  xsltSecurityPrefs* earlier_rules_ = xsltGetDefaultSecurityPrefs();
  xmlGenericErrorFunc earlier_printer_ = xsltGenericError;
  void* earlier_context_ = xsltGenericErrorContext;
};

template <class T>
auto own(T* made, void (*release)(T*)) {
  if (made == nullptr) throw std::bad_alloc();
  return std::unique_ptr<T, void (*)(T*)>(made, release);
}

}  // namespace

XmlSchema::XmlSchema(std::string_view text) : source_(text) {
  const XmlScope scope;
  xmlSchema* schema =
      xmlSchemaParse(own(xmlSchemaNewDocParserCtxt(source_.get()), xmlSchemaFreeParserCtxt).get());
  if (schema == nullptr)
    throw invalid("the XML schema is not valid: " + scope.complaints(),
                  "Give it whole: nothing is loaded from files or URLs.");
  schema_ = own(schema, xmlSchemaFree);
}

void XmlSchema::validate(std::string_view text) const {
  const XmlDocument document(text);
  const XmlScope scope;
  const auto validator =
      own(xmlSchemaNewValidCtxt(static_cast<xmlSchema*>(schema_.get())), xmlSchemaFreeValidCtxt);
  if (xmlSchemaValidateDoc(validator.get(), document.get()) != 0)
    throw Error("23514", "the body does not match the operation's schema: " + scope.complaints());
}

Stylesheet::Stylesheet(std::string_view text) {
  auto source = own(xmlCopyDoc(XmlDocument(text).get(), 1), xmlFreeDoc);
  const XsltScope scope;
  xsltStylesheet* sheet = xsltParseStylesheetDoc(source.get());
  if (sheet != nullptr) {
    std::ignore = source.release();  // now the stylesheet's
    stylesheet_ = own(sheet, xsltFreeStylesheet);
  }
  if (sheet == nullptr || sheet->errors > 0)
    throw invalid("the XSLT is not valid: " + scope.xml.complaints(),
                  "Give one XSLT 1.0 stylesheet: nothing is loaded from files or URLs.");
  xmlFree(sheet->encoding);  // whatever it asks for, the result is text in the database
  sheet->encoding = xmlCharStrdup("UTF-8");
}

std::string Stylesheet::apply(std::string_view text, unsigned long most_steps) const {
  const XmlDocument input(text);
  const XsltScope scope;
  auto* sheet = static_cast<xsltStylesheet*>(stylesheet_.get());
  const auto run = own(xsltNewTransformContext(sheet, input.get()), xsltFreeTransformContext);
  run->maxTemplateDepth = kDeepestRecursion;
  run->opLimit = run->xpathCtxt->opLimit = most_steps;
  const std::unique_ptr<xmlDoc, decltype(&xmlFreeDoc)> result(
      xsltApplyStylesheetUser(sheet, input.get(), nullptr, nullptr, nullptr, run.get()), xmlFreeDoc);
  xmlChar* bytes = nullptr;
  int length = 0;
  if (!result || run->state != XSLT_STATE_OK ||
      xsltSaveResultToString(&bytes, &length, result.get(), sheet) != 0)
    throw Error(
        std::max(run->opCount, run->xpathCtxt->opCount) >= most_steps ? sqlstate::kLimitExceeded : "2200M",
        "the XSLT failed: " + scope.xml.complaints());
  const std::unique_ptr<xmlChar, xmlFreeFunc> owned(bytes, xmlFree);
  return {bytes, bytes + length};
}

}  // namespace syncline
