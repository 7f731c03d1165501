package offline

import "github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"

var program = clitest.Of(Commands)
