# cmake -DSCRIPTS=a.js,b.js -DOUTPUT=out.cpp -P embed.cmake
#
# Puts the style and the scripts into page.html, with the hashes by which its
# Content-Security-Policy admits them and nothing else.

function(policy_hash text result)
  set(alphabet "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")
  string(SHA256 hex "${text}")
  set(base64 "")
  foreach(at RANGE 0 63 3) # three hexadecimal digits make two of base 64
    string(SUBSTRING "${hex}00" ${at} 3 digits)
    foreach(part "/ 64" "% 64")
      math(EXPR index "0x${digits} ${part}")
      string(SUBSTRING "${alphabet}" ${index} 1 letter)
      string(APPEND base64 "${letter}")
    endforeach()
  endforeach()
  string(SUBSTRING "${base64}" 0 43 base64)
  set(${result} "sha256-${base64}=" PARENT_SCOPE)
endfunction()

file(READ ${CMAKE_CURRENT_LIST_DIR}/page.html page)
file(READ ${CMAKE_CURRENT_LIST_DIR}/page.css style)
set(script "\"use strict\";\n")
string(REPLACE "," ";" SCRIPTS "${SCRIPTS}")
foreach(name ${SCRIPTS})
  file(READ ${CMAKE_CURRENT_LIST_DIR}/${name} text)
  string(APPEND script "${text}")
endforeach()
policy_hash("${style}" style_hash)
policy_hash("${script}" script_hash)
string(CONFIGURE "${page}" page @ONLY)
file(WRITE ${OUTPUT} "namespace ranktape {
const char* page_template() { return R\"page(${page})page\"; }
}
")
