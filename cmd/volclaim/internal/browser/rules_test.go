package browser

import (
	"encoding/json"
	"flag"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var usePrometheus = flag.Bool("prometheus", false, "run the tests that need promtool")

func promtool(t *testing.T, input string, args ...string) {
	command := exec.CommandContext(t.Context(), "promtool", args...)
	command.Stdin = strings.NewReader(input)
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// The rules are run on what the endpoint really serves, as if nothing changed for two hours.
func TestTheAlertRulesFireOnTheEndpoint(t *testing.T) {
	if !*usePrometheus {
		t.Skip("needs -prometheus")
	}
	url, _ := startDemo(t)
	scrape := func() string {
		answer, err := http.Get(url + "/metrics")
		require.NoError(t, err)
		defer func() { _ = answer.Body.Close() }()
		text, err := io.ReadAll(answer.Body)
		require.NoError(t, err)
		return string(text)
	}
	incidents := scrape()
	promtool(t, incidents, "check", "metrics")
	answer, err := http.Post(url+"/v1/commands", "application/json",
		strings.NewReader(`{"why": "a test", "commands": [{"type": "StartMaintenance", "command": {}}]}`))
	require.NoError(t, err)
	require.NoError(t, answer.Body.Close())

	const (
		stuck, provisioning = `alertname="VolclaimClaimStuck"`, `alertname="VolclaimProvisioningStuck"`
		down, failing       = `alertname="VolclaimNeedsOperator",obstacle="node-down"`, `alertname="VolclaimNeedsOperator",obstacle="call-failing"`
		drift, dead         = `alertname="VolclaimDrift"`, `alertname="VolclaimNodeDownWithVolumes"`
		full                = `alertname="VolclaimVolumeNearlyFull"`
	)
	rules, err := filepath.Abs("../../../../docs/examples/prometheus/rules.yml")
	require.NoError(t, err)
	tests, err := json.Marshal(object{"rule_files": []string{rules}, "tests": []object{
		expectAlerts(incidents, "1m"),
		expectAlerts(incidents, "11m", full, stuck, dead, down, failing),
		expectAlerts(incidents, "2h", full, stuck, dead, down, failing, drift),
		expectAlerts("volclaim_stuck_operations 1", "31m", provisioning),
		expectAlerts(`volclaim_attention{kind="plugin-unhealthy"} 1`, "11m", `alertname="VolclaimPluginUnhealthy"`),
		expectAlerts(`volclaim_attention{kind="cleanup-failing"} 1`, "31m", `alertname="VolclaimCleanupFailing"`),
		expectAlerts(`volclaim_attention{kind="expiring-certificate"} 1`, "1m", `alertname="VolclaimCertificateExpires"`),
		expectAlerts(`volclaim_findings{kind="expiring-certificate"} 1`, "2h", `alertname="VolclaimCertificateExpires"`),
		expectAlerts(`volclaim_volume_used_ratio{namespace="default",volume="db"} 0.89`, "11m"),
		expectAlerts(`volclaim_volume_used_ratio{namespace="default",volume="db"} 0.9`, "11m", full),
		expectAlerts(strings.Replace(incidents, "\nvolclaim_cut_off 0", "\nvolclaim_cut_off 1", 1), "2h", full, `alertname="VolclaimServerCutOff"`),
		expectAlerts(regexp.MustCompile(`(?m)^volclaim_maintenance .*`).FindString(scrape()), "2h", `alertname="VolclaimLeftInMaintenance"`),
	}})
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "tests.json")
	require.NoError(t, os.WriteFile(file, tests, 0o600))
	promtool(t, "", "test", "rules", file)
}

// expectAlerts returns a test for promtool: after a time in which only the ages of a scrape
// have changed, exactly the alerts with these labels fire.
func expectAlerts(scrape, after string, alerts ...string) object {
	var series, samples []object
	for line := range strings.Lines(scrape) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		step := "+0x120"
		if strings.HasSuffix(name, "_seconds") && value != "0" {
			step = "+60x120"
		}
		if name != "#" {
			series = append(series, object{"series": name, "values": value + step})
		}
	}
	for _, labels := range alerts {
		samples = append(samples, object{"labels": "{" + labels + "}", "value": 1})
	}
	return object{"interval": "1m", "input_series": series, "promql_expr_test": []object{{
		"expr": `count by (alertname, obstacle) (ALERTS{alertstate="firing"})`, "eval_time": after, "exp_samples": samples,
	}}}
}
