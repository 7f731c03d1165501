// Package browser tests the operator's page in Chromium, and the alert rules in
// Prometheus. Both need programs that "go test ./..." does not, so they run only
// when asked to:
//
//	go test ./cmd/volclaim/internal/browser -browser -prometheus
//
// The first needs chromium and chromedriver on the PATH, and the second promtool.
// With -pictures DIR, it also saves a picture of each page.
package browser
