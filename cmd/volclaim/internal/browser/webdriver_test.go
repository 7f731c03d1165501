package browser

import (
	"bufio"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var useBrowser = flag.Bool("browser", false, "run the tests that need chromium and chromedriver")

const (
	patience = 30 * time.Second // for a machine under load
	pause    = 100 * time.Millisecond
)

// WebDriver's codes for keys.
const (
	keyTab   = "\ue004"
	keyEnter = "\ue007"
)

// object is a JSON object of the WebDriver protocol.
type object = map[string]any

// browser is a headless Chromium. It is driven through the few WebDriver calls that
// the tests need, so that the module requires no library for it.
type browser struct {
	t   *testing.T
	url string // of the WebDriver session
}

func startBrowser(t *testing.T) *browser {
	if !*useBrowser {
		t.Skip("needs -browser")
	}
	chromium, err := exec.LookPath("chromium")
	require.NoError(t, err)
	profile := t.TempDir()

	driver := exec.Command("chromedriver", "--port=0")
	output, err := driver.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, driver.Start())
	t.Cleanup(func() {
		assert.NoError(t, driver.Process.Kill())
		_ = driver.Wait() // It reports the kill.
	})
	b := &browser{t: t}
	started := regexp.MustCompile(`started successfully on port (\d+)`)
	for lines := bufio.NewScanner(output); b.url == "" && lines.Scan(); {
		if port := started.FindStringSubmatch(lines.Text()); port != nil {
			b.url = "http://127.0.0.1:" + port[1] + "/session"
		}
	}
	require.NotEmpty(t, b.url, "chromedriver did not say where it listens")
	go func() { _, _ = io.Copy(io.Discard, output) }()

	args := []string{
		"--headless", "--window-size=1200,800", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--hide-scrollbars", "--user-data-dir=" + profile,
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root without it.
	}
	session := call[struct{ SessionID string }](b, "", object{"capabilities": object{"alwaysMatch": object{
		"goog:chromeOptions":  object{"binary": chromium, "args": args},
		"goog:loggingPrefs":   object{"browser": "SEVERE"},
		"acceptInsecureCerts": true, // those that the tests make
		"timeouts":            object{"implicit": patience.Milliseconds()},
	}}})
	b.url += "/" + session.SessionID
	t.Cleanup(func() { assert.NoError(t, b.send(http.MethodDelete, "", object{}, new(any))) })
	return b
}

func (b *browser) send(method, path string, body object, value any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequest(method, b.url+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = answer.Body.Close() }()
	if answer.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(answer.Body, 500))
		return fmt.Errorf("%s %s: %s", path, encoded, text)
	}
	return json.NewDecoder(answer.Body).Decode(&struct{ Value any }{value})
}

func call[T any](b *browser, path string, body object) (value T) {
	b.t.Helper()
	require.NoError(b.t, b.send(http.MethodPost, path, body, &value))
	return value
}

// eval returns the value of a JavaScript expression in the page.
func eval[T any](b *browser, expression string) T {
	b.t.Helper()
	return call[T](b, "/execute/sync", script(expression))
}

func script(expression string) object {
	return object{"script": "return " + expression, "args": []string{}}
}

func (b *browser) open(url string) { call[any](b, "/url", object{"url": url}) }

// click waits for the element at an XPath, and clicks it.
func (b *browser) click(xpath string) {
	b.t.Helper()
	element := call[map[string]string](b, "/element", object{"using": "xpath", "value": xpath})
	call[any](b, "/element/"+element["element-6066-11e4-a52e-4f735466cecf"]+"/click", object{})
}

// press types on the keyboard, into whatever has the focus.
func (b *browser) press(keys string) {
	var strokes []object
	for _, key := range keys {
		strokes = append(strokes, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	call[any](b, "/actions", object{"actions": []object{{"type": "key", "id": "keyboard", "actions": strokes}}})
}

// tabTo presses Tab until the focus is on an element that matches a CSS selector.
func (b *browser) tabTo(selector string) {
	b.t.Helper()
	for range 60 {
		if eval[bool](b, fmt.Sprintf("document.activeElement.matches(%q)", selector)) {
			return
		}
		b.press(keyTab)
	}
	require.Fail(b.t, "the keyboard does not reach "+selector)
}

// waitFor waits until the page's visible text matches a regular expression.
func (b *browser) waitFor(pattern string) {
	b.t.Helper()
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		var text string
		require.NoError(t, b.send(http.MethodPost, "/execute/sync", script("document.body.innerText"), &text))
		assert.Regexp(t, pattern, text)
	}, patience, pause)
}

// emulate sets the size of the screen, and the colour scheme that the user prefers.
func (b *browser) emulate(width, height int, scheme string) {
	b.devTools("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
	b.devTools("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}

func (b *browser) devTools(command string, params object) json.RawMessage {
	return call[json.RawMessage](b, "/goog/cdp/execute", object{"cmd": command, "params": params})
}

// picture returns the whole page as a PNG.
func (b *browser) picture() []byte {
	var shot struct{ Data []byte }
	require.NoError(b.t, json.Unmarshal(b.devTools("Page.captureScreenshot", object{"captureBeyondViewport": true}), &shot))
	return shot.Data
}

// errors returns what the console has shown in red since the last call.
func (b *browser) errors() []struct{ Message string } {
	return call[[]struct{ Message string }](b, "/se/log", object{"type": "browser"})
}
