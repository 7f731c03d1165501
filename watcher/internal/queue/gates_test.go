package queue

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

var narrow, wide = Gate{Kind: "narrow", Width: 1}, Gate{Kind: "wide", Width: 2}

func enters(g *Gates[string], k string, routes ...Route) bool {
	_, ok := g.Enter(k, Normal, routes...)
	return ok
}

func called(g *Gates[string]) (keys []string) {
	for k, ok := g.Next(); ok; k, ok = g.Next() {
		keys = append(keys, k)
	}
	return keys
}

func TestGatesKeepALineAndLoseNobody(t *testing.T) {
	var g Gates[string]
	both := Route{wide, narrow}
	assert.True(t, enters(&g, "a", both))
	for _, k := range []string{"b", "c", "b", "d"} {
		assert.False(t, enters(&g, k, both))
	}
	assert.True(t, enters(&g, "e", Route{wide}), "those in line take up no other gate")
	assert.Equal(t, 3, g.Waiting())

	g.Leave(Route{wide})
	g.Leave(both)
	for _, want := range []string{"b", "c"} { // b has no use for its turn
		k, _ := g.Next()
		assert.Equal(t, want, k)
	}
	assert.True(t, enters(&g, "c", both))
	assert.Empty(t, called(&g))

	g.Leave(both)
	assert.Equal(t, []string{"d"}, called(&g))
	assert.Empty(t, g.lines)
}

func TestLowPriorityGoesLastAndACancelledKeyNotAtAll(t *testing.T) {
	var g Gates[string]
	route := Route{narrow}
	g.Enter("inside", Normal, route)
	g.Enter("low", Low, route)
	g.Enter("lowered", Normal, route)
	g.Enter("cancelled", Normal, route)
	g.Enter("normal", Normal, route)
	g.Enter("lowered", Low, route)
	g.Cancel("cancelled")
	g.Leave(route)
	assert.Equal(t, []string{"normal", "low", "lowered"}, called(&g))
}

func TestAKeyWaitsForWhicheverRouteOpensFirst(t *testing.T) {
	routes := []Route{{narrow}, {wide}}
	for _, opened := range routes {
		var g Gates[string]
		for _, want := range []Route{{narrow}, {wide}, {wide}, nil} {
			got, _ := g.Enter("k", Normal, routes...)
			assert.Equal(t, want, got)
		}
		g.Leave(opened)
		assert.Equal(t, []string{"k"}, called(&g))
		assert.Zero(t, g.Waiting())
	}
}
